"""Operators on 8-bit tensors that stand for a float operator between DequantizeLinear and QuantizeLinear."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.quantization import dequantize, draw_codes, draw_parameters, draw_type, quantize
from graphopt.ops.microsoft.quantized_types import BYTE_TYPES, Float32, Quantized
from graphopt.rewrite import Ops, known, require

Condition = Annotated[Value, TypeConstraint("Condition", DType.BOOL)]
Operand = Annotated[Value, TypeConstraint("Operand", *BYTE_TYPES, DType.FLOAT)]

_TRAITS = (Trait.NEEDS_FLOAT32,)


def _broadcast_of(*slots: int) -> Callable[[Node, ShapeContext], list[Shape]]:
    def shapes(node: Node, context: ShapeContext) -> list[Shape]:
        shape: Shape = ()
        for slot in slots:
            shape = context.broadcast(shape, known(known(node.input(slot)).shape))
        return [shape]

    return shapes


def _cost(node: Node) -> tuple[int, int]:
    return 0, math.prod(known(node.output.static_shape))


def _draw_shape(rng: np.random.Generator) -> list[int]:
    return [int(size) for size in rng.integers(1, 6, rng.integers(1, 4))]


def _draw_operand(rng: np.random.Generator, dtype: str, shape: list[int]) -> list[Any]:
    """A tensor that broadcasts to the shape, with its scale and zero point."""
    sizes = [size if rng.random() < 0.8 else 1 for size in shape[rng.integers(2) :]]
    return [draw_codes(rng, dtype, sizes), *draw_parameters(rng, dtype)]


def _sample_binary(rng: np.random.Generator) -> Call:
    dtype, shape = draw_type(rng), _draw_shape(rng)
    a, b = (_draw_operand(rng, dtype, shape) for _ in range(2))
    return Call(*a, *b, *draw_parameters(rng, dtype))


@MICROSOFT.operator(traits=_TRAITS, shapes=_broadcast_of(0, 3), cost=_cost, sample=_sample_binary)
def QLinearAdd(
    op: Ops,
    A: Quantized,
    A_scale: Float32,
    A_zero_point: Quantized | None,
    B: Quantized,
    B_scale: Float32,
    B_zero_point: Quantized | None,
    C_scale: Float32,
    C_zero_point: Quantized | None = None,
) -> Quantized:
    total = op.Add(dequantize(op, A, A_scale, A_zero_point), dequantize(op, B, B_scale, B_zero_point))
    return quantize(op, total, C_scale, C_zero_point, A.dtype)


@MICROSOFT.operator(traits=_TRAITS, shapes=_broadcast_of(0, 3), cost=_cost, sample=_sample_binary)
def QLinearMul(
    op: Ops,
    A: Quantized,
    A_scale: Float32,
    A_zero_point: Quantized | None,
    B: Quantized,
    B_scale: Float32,
    B_zero_point: Quantized | None,
    C_scale: Float32,
    C_zero_point: Quantized | None = None,
) -> Quantized:
    product = op.Mul(dequantize(op, A, A_scale, A_zero_point), dequantize(op, B, B_scale, B_zero_point))
    return quantize(op, product, C_scale, C_zero_point, A.dtype)


def _sample_unary(rng: np.random.Generator, **settings: float) -> Call:
    dtype = draw_type(rng)
    parameters = [*draw_parameters(rng, dtype, lax=True), *draw_parameters(rng, dtype, lax=True)]
    return Call(draw_codes(rng, dtype, _draw_shape(rng)), *parameters, outputs=1, **settings)


@MICROSOFT.operator(traits=_TRAITS, shapes=_broadcast_of(0), cost=_cost, sample=_sample_unary)
def QLinearSigmoid(
    op: Ops,
    X: Quantized,
    X_scale: Float32,
    X_zero_point: Quantized | None,
    Y_scale: Float32,
    Y_zero_point: Quantized | None = None,
) -> Quantized:
    return quantize(op, op.Sigmoid(dequantize(op, X, X_scale, X_zero_point)), Y_scale, Y_zero_point, X.dtype)


@MICROSOFT.operator(
    traits=_TRAITS, shapes=_broadcast_of(0), cost=_cost, sample=lambda rng: _sample_unary(rng, alpha=rng.random())
)
def QLinearLeakyRelu(
    op: Ops,
    X: Quantized,
    X_scale: Float32,
    X_zero_point: Quantized | None,
    Y_scale: Float32,
    Y_zero_point: Quantized | None = None,
    *,
    alpha: float = 0.01,
) -> Quantized:
    y = op.LeakyRelu(dequantize(op, X, X_scale, X_zero_point), alpha=alpha)
    return quantize(op, y, Y_scale, Y_zero_point, X.dtype)


def _sample_softmax(rng: np.random.Generator) -> Call:
    dtype, shape = draw_type(rng), _draw_shape(rng)
    return Call(
        draw_codes(rng, dtype, shape),
        *draw_parameters(rng, dtype, lax=True),
        np.float32(1 / rng.uniform(100, 255)),
        np.array(np.iinfo(dtype).min, dtype),
        axis=int(rng.integers(-len(shape), len(shape))) if rng.random() < 0.7 else None,
        opset=int(rng.choice([11, 13])),
    )


@MICROSOFT.operator(traits=_TRAITS, shapes=_broadcast_of(0), cost=_cost, sample=_sample_softmax, opset=14)
def QLinearSoftmax(
    op: Ops,
    X: Quantized,
    X_scale: Float32,
    x_zero_point: Quantized | None,
    y_scale: Float32,
    y_zero_point: Quantized,
    *,
    opset: int,
    axis: int = -1,
) -> Quantized:
    """`opset` is that of the Softmax that it stands for: before 13, all axes from `axis` on count as one."""
    x = dequantize(op, X, X_scale, x_zero_point)
    if opset >= 13 or axis == -1:
        y = op.Softmax(x, axis=axis)
    else:
        y = op.Reshape(op.Softmax(op.Flatten(x, axis=axis), axis=1), op.Shape(x), allowzero=1)
    # onnxruntime multiplies by a whole number of steps.
    if (scale := y_scale.array) is not None:
        with np.errstate(all="ignore"):
            y_scale = op.constant(1 / np.floor(1 / scale), DType.FLOAT)
    else:
        y_scale = op.Div(1.0, op.Floor(op.Div(1.0, y_scale)))
    return quantize(op, y, y_scale, y_zero_point, X.dtype)


def _sample_where(rng: np.random.Generator) -> Call:
    dtype, shape = draw_type(rng), _draw_shape(rng)
    x, y = (_draw_operand(rng, dtype, shape) for _ in range(2))
    return Call(rng.random(shape) < 0.5, *x, *y, *draw_parameters(rng, dtype))


@MICROSOFT.operator(traits=_TRAITS, shapes=_broadcast_of(0, 1, 4), cost=_cost, sample=_sample_where)
def QLinearWhere(
    op: Ops,
    condition: Condition,
    X: Quantized,
    x_scale: Float32,
    x_zero_point: Quantized,
    Y: Quantized,
    y_scale: Float32,
    y_zero_point: Quantized,
    z_scale: Float32,
    z_zero_point: Quantized,
) -> Quantized:
    z = op.Where(condition, dequantize(op, X, x_scale, x_zero_point), dequantize(op, Y, y_scale, y_zero_point))
    return quantize(op, z, z_scale, z_zero_point, X.dtype)


def _concat_shapes(node: Node, context: ShapeContext) -> list[Shape]:
    joined, *others = (known(known(value).shape) for value in node.inputs[2::3])
    axis = range(len(joined))[node.get("axis")]
    for shape in others:
        pairs = enumerate(zip(joined, shape, strict=True))
        joined = tuple(a + b if place == axis else context.same(a, b) for place, (a, b) in pairs)
    return [joined]


def _sample_concat(rng: np.random.Generator) -> Call:
    dtype, shape = draw_type(rng), _draw_shape(rng)
    axis, inputs = int(rng.integers(-len(shape), len(shape))), [*draw_parameters(rng, dtype)]
    for _ in range(rng.integers(1, 4)):
        shape[axis] = int(rng.integers(1, 4))
        inputs += [draw_codes(rng, dtype, shape), *draw_parameters(rng, dtype)]
    return Call(*inputs, axis=axis)


@MICROSOFT.operator(traits=_TRAITS, shapes=_concat_shapes, cost=_cost, sample=_sample_concat)
def QLinearConcat(op: Ops, Y_scale: Float32, Y_zero_point: Quantized, *inputs: Operand, axis: int) -> Quantized:
    """The inputs come in threes: a tensor, its scale and its zero point."""
    require(inputs and len(inputs) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = [dequantize(op, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return quantize(op, op.Concat(*parts, axis=axis), Y_scale, Y_zero_point, Y_zero_point.dtype)
