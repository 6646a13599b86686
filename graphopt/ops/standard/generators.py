"""Operators that make a tensor from sizes, or sizes from a tensor."""

from graphopt.ir import DType
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import ANY, SOME_AXES, Recipe
from graphopt.ops.samplers.elementwise import draw_unary
from graphopt.ops.samplers.movement import draw_constant_of_shape, draw_range, draw_shape
from graphopt.ops.standard import expansions
from graphopt.shapes import element_types
from graphopt.shapes.rules import elementwise, generators, layers

OPERATORS: Definitions = [
    Operator(
        "Bernoulli",
        [T.RANDOM],
        dtypes=element_types.by_attribute("dtype", 0),
        shape=elementwise.same_shape,
        cost=costs.per_element(1),
    ),
    Operator(
        "Constant",
        [T.CORRECTLY_ROUNDED, T.NEEDS_FLOAT32],
        types=generators.constant,
        contents=generators.constant_contents,
        cost=costs.free,
    ),
    Operator(
        "ConstantOfShape",
        [T.CORRECTLY_ROUNDED, T.NEEDS_FLOAT32],
        expansion=expansions.layout.constant_of_shape,
        dtypes=element_types.filled,
        shape=generators.constant_of_shape,
        contents=generators.filled_contents,
        cost=costs.free,
        input_ranks={0: 1},
        size_inputs=(0,),
        sample=Recipe(draw_constant_of_shape, is_indirect=True),
    ),
    Operator(
        "EyeLike",
        [T.CORRECTLY_ROUNDED, T.NEEDS_FLOAT32],
        dtypes=element_types.by_attribute("dtype", 0),
        shape=elementwise.same_shape,
        cost=costs.free,
    ),
    Operator(
        "Multinomial",
        [T.RANDOM],
        dtypes=element_types.by_attribute("dtype", DType.FLOAT),
        shape=layers.multinomial,
        cost=costs.per_element(1),
    ),
    Operator(
        "RandomNormal",
        [T.RANDOM],
        dtypes=element_types.by_attribute("dtype", DType.FLOAT),
        shape=generators.random,
        cost=costs.per_element(1),
    ),
    Operator(
        "RandomNormalLike",
        [T.RANDOM],
        dtypes=element_types.by_attribute("dtype", 0),
        shape=elementwise.same_shape,
        cost=costs.per_element(1),
    ),
    Operator(
        "RandomUniform",
        [T.RANDOM],
        dtypes=element_types.by_attribute("dtype", DType.FLOAT),
        shape=generators.random,
        cost=costs.per_element(1),
    ),
    Operator(
        "RandomUniformLike",
        [T.RANDOM],
        dtypes=element_types.by_attribute("dtype", 0),
        shape=elementwise.same_shape,
        cost=costs.per_element(1),
    ),
    Operator(
        "Range",
        [T.DISCRETE, T.WIDENING],
        shape=generators.range_,
        contents=generators.range_contents,
        cost=costs.per_element(1),
        input_ranks={0: 0, 1: 0, 2: 0},
        size_inputs=(0, 1),
        sample=Recipe(draw_range, ANY, SOME_AXES, is_indirect=True),
    ),
    Operator(
        "Shape",
        [T.MEASURING, T.CACHEABLE_SHAPE],
        shape=generators.shape_of_shape,
        contents=generators.measured,
        sample=Recipe(draw_shape),
    ),
    Operator(
        "Size",
        [T.MEASURING],
        expansion=expansions.layout.element_count,
        shape=generators.scalar,
        contents=generators.size_contents,
        sample=Recipe(draw_unary),
    ),
]
