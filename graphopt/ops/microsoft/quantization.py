"""The domain's QuantizeLinear and DequantizeLinear, and the conversions that the 8-bit operators share."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from graphopt.ir import Array, DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.quantized_types import BYTE_TYPES, SingleOrHalf
from graphopt.rewrite import Ops, known

_CODE_TYPES = (*BYTE_TYPES, DType.INT16, DType.UINT16, DType.INT4, DType.UINT4)

Codes = Annotated[Value, TypeConstraint("Codes", *_CODE_TYPES)]
WideCodes = Annotated[Value, TypeConstraint("WideCodes", *_CODE_TYPES, DType.INT32)]


def scalar(op: Ops, x: Value) -> Value:
    """A scale or a zero point of a whole tensor may come as a vector of one."""
    if x.rank == 0:
        return x
    return op.Reshape(x, []) if x.constant is None else op.constant(x.constant.reshaped(()))


def dequantize(op: Ops, x: Value, scale: Value, zero_point: Value | None) -> Value:
    return op.DequantizeLinear(x, scalar(op, scale), zero_point and scalar(op, zero_point))


def quantize(op: Ops, x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    zero_point = zero_point or op.constant(0, known(dtype or None, "the type of the input"))
    return op.QuantizeLinear(x, scalar(op, scale), scalar(op, zero_point))


def draw_type(rng: np.random.Generator) -> str:
    return str(rng.choice(["uint8", "int8"]))


def draw_codes(rng: np.random.Generator, dtype: str, shape: Sequence[int], *, bits: int = 8) -> Array:
    """Weights take 7 `bits`: with 8, onnxruntime's sums saturate on some processors."""
    return np.asarray(rng.integers(0, 2**bits, shape) - 2 ** (bits - 1) * (dtype == "int8")).astype(dtype)


def draw_parameters(rng: np.random.Generator, dtype: str, *, lax: bool = False) -> tuple[Array, Array | None]:
    """A scale and a zero point. For some operators onnxruntime takes vectors of one, and no zero point: `lax`."""
    shape = [1] * (lax and rng.random() < 0.2)
    scale = np.asarray(rng.uniform(0.01, 0.05, shape), np.float32)
    return scale, None if lax and rng.random() < 0.3 else draw_codes(rng, dtype, shape)


def _shapes(node: Node, context: ShapeContext) -> list[Shape | None]:
    return [node.operands[0].shape]


def _cost(node: Node) -> tuple[int, int]:
    return 0, math.prod(known(node.output.static_shape))


def _quantized_type(node: Node) -> list[DType]:
    zero_point = node.input(2)
    return [DType.UINT8 if zero_point is None else zero_point.dtype]


def _sample(rng: np.random.Generator, *, quantizes: bool) -> Call:
    shape = [int(size) for size in rng.integers(2, 5, rng.integers(2, 4))]
    axis = int(rng.integers(-len(shape), len(shape))) if rng.random() < 0.6 else None
    per = [shape[1 if axis is None else axis]] if rng.random() < 0.6 else []
    dtype = str(rng.choice(["uint8", "int8", "uint16", "int16"]))
    real = rng.choice(["float32", "float16"], p=[0.75, 0.25])
    return Call(
        rng.standard_normal(shape).astype(real) if quantizes else draw_codes(rng, dtype, shape, bits=7),
        np.asarray(rng.uniform(0.01, 0.05, per), real),
        draw_codes(rng, dtype, per, bits=7) if rng.random() < 0.7 else None,
        axis=axis,
    )


@MICROSOFT.operator(
    traits=[Trait.QUANTIZING, Trait.ORDERS],
    shapes=_shapes,
    dtypes=_quantized_type,
    cost=_cost,
    sample=lambda rng: _sample(rng, quantizes=True),
)
def QuantizeLinear(
    op: Ops, x: SingleOrHalf, y_scale: SingleOrHalf, y_zero_point: Codes | None = None, *, axis: int | None = None
) -> Codes:
    """The standard operator, with types that it gained only later."""
    if x.dtype is DType.FLOAT16:  # onnxruntime divides in float32
        x, y_scale = op.Cast(x, to=DType.FLOAT), op.Cast(y_scale, to=DType.FLOAT)
    return op.QuantizeLinear(x, y_scale, y_zero_point, axis=axis)


@MICROSOFT.operator(
    traits=[Trait.QUANTIZING, Trait.ROUNDS],
    shapes=_shapes,
    cost=_cost,
    sample=lambda rng: _sample(rng, quantizes=False),
)
def DequantizeLinear(
    op: Ops, x: WideCodes, x_scale: SingleOrHalf, x_zero_point: WideCodes | None = None, *, axis: int | None = None
) -> SingleOrHalf:
    """The standard operator, with types that it gained only later."""
    return op.DequantizeLinear(x, x_scale, x_zero_point, axis=axis)
