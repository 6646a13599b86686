"""Changes of the element type, quantization included."""

from graphopt.ir import DType
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import Recipe
from graphopt.ops.samplers.elementwise import draw_cast, draw_cast_like, draw_fake_quantize
from graphopt.ops.standard import expansions
from graphopt.shapes import element_types
from graphopt.shapes.rules import arithmetic, elementwise

OPERATORS: Definitions = [
    Operator(
        "BitCast",
        [T.DISCRETE, T.NEEDS_FLOAT32],
        dtypes=element_types.by_attribute("to", DType.UNDEFINED),
        shape=elementwise.same_shape,
        cost=costs.free,
    ),
    Operator(
        "Cast",
        [T.ELEMENTWISE, T.CACHEABLE_SHAPE, T.CORRECTLY_ROUNDED, T.NEEDS_FLOAT32],
        dtypes=element_types.by_attribute("to", DType.UNDEFINED),
        contents=arithmetic.cast,
        cost=costs.free,
        sample=Recipe(draw_cast),
    ),
    Operator(
        "CastLike",
        [T.CORRECTLY_ROUNDED, T.NEEDS_FLOAT32],
        expansion=expansions.elementwise.cast_like,
        shape=elementwise.same_shape,
        contents=arithmetic.cast,
        cost=costs.free,
        sample=Recipe(draw_cast_like),
    ),
    Operator(
        "DequantizeLinear",
        [T.QUANTIZING, T.ROUNDS],
        expansion=expansions.elementwise.dequantize_linear,
        dtypes=element_types.dequantized,
        shape=elementwise.same_shape,
        cost=costs.per_element(1),
        sample=Recipe(draw_fake_quantize, (DType.FLOAT,), is_indirect=True),
    ),
    Operator("DequantizePacked", [T.QUANTIZING], cost=costs.per_element(1)),
    Operator(
        "DynamicQuantizeLinear",
        [T.QUANTIZING, T.ORDERS],
        expansion=expansions.quantization.dynamic_quantize_linear,
        shapes=elementwise.dynamic_quantize,
        cost=costs.per_element(1),
    ),
    Operator(
        "QuantizeLinear",
        [T.QUANTIZING, T.ORDERS],
        expansion=expansions.quantization.quantize_linear,
        dtypes=element_types.quantized,
        shape=elementwise.same_shape,
        cost=costs.per_element(1),
    ),
]
