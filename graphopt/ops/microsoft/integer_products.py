"""Matrix products of 8-bit operands, summed in int32 and then scaled."""

import math
from typing import Annotated, Any

import numpy as np

from graphopt.ir import Array, DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.quantization import draw_codes, draw_parameters, draw_type, quantize, scalar
from graphopt.ops.microsoft.quantized_types import BYTE_TYPES, Float32, Int32, Quantized, QuantizedWeight, SingleOrHalf
from graphopt.rewrite import Ops, known, require

ResultZero = Annotated[Value, TypeConstraint("ResultZero", *BYTE_TYPES)]
Result = Annotated[Value, TypeConstraint("Result", *BYTE_TYPES, DType.FLOAT)]

_TRAITS = (Trait.HEAVY, Trait.NEEDS_FLOAT32, Trait.ROUNDS)


def _shapes(node: Node, context: ShapeContext) -> list[Shape]:
    a, b = (known(value.shape) for value in node.operands[:2])
    context.same(a[-1], b[-2:][0])
    return [(*context.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))]


def _cost(node: Node) -> tuple[int, int]:
    results = math.prod(known(node.output.static_shape))
    return results * known(node.operands[0].static_shape)[0 if node.get("transA") else -1], results


def _varies_by_row(scale: Value) -> bool:
    return known(scale.shape, "the shape of a scale")[-2:-1] not in ((), (1,))


def _scaled(op: Ops, sums: Value, a_scale: Value, b_scale: Value, bias: Value | None) -> Value:
    """As in onnxruntime, a scale that varies by row comes last, and so scales the bias too."""
    real = known(b_scale.dtype or None, "the type of the scales")
    scales = [op.Cast(scale, to=DType.FLOAT) if real is not DType.FLOAT else scale for scale in (a_scale, b_scale)]
    scales = [scalar(op, scale) if scale.shape == (1,) else scale for scale in scales]
    late = [bias is not None and _varies_by_row(scale) for scale in scales]
    first = [scale for scale, is_late in zip(scales, late, strict=True) if not is_late]
    y = op.Cast(sums, to=DType.FLOAT)
    if first:
        y = op.Mul(y, op.Mul(*first) if len(first) > 1 else first[0])
    if bias is not None:
        y = op.Add(y, bias if real is DType.FLOAT else op.Cast(bias, to=DType.FLOAT))
    for scale, is_late in zip(scales, late, strict=True):
        y = op.Mul(y, scale) if is_late else y
    return y if real is DType.FLOAT else op.Cast(y, to=real)


def _draw_weight(rng: np.random.Generator, dtype: str, depth: int, width: int) -> tuple[Array, Array, Array]:
    """With its scale and zero point, for the tensor or for each column."""
    per = [width] * int(rng.integers(2))
    scale = np.asarray(rng.uniform(0.005, 0.02, per), np.float32)
    return draw_codes(rng, dtype, (depth, width), bits=7), scale, draw_codes(rng, dtype, per, bits=7)


def _draw_types(rng: np.random.Generator) -> tuple[str, str]:
    """onnxruntime has no product of int8 by uint8."""
    a = draw_type(rng)
    return a, a if a == "int8" else draw_type(rng)


def _maybe(rng: np.random.Generator, array: Any) -> Any:
    return array if rng.random() < 0.6 else None


def _sample_to_float(rng: np.random.Generator) -> Call:
    (a_type, b_type), shape, width = _draw_types(rng), list(rng.integers(1, 6, rng.integers(1, 4))), rng.integers(1, 6)
    b, b_scale, b_zero = _draw_weight(rng, b_type, shape[-1], int(width))
    a_scale, a_zero = draw_parameters(rng, a_type, lax=True)
    if len(shape) > 1 and shape[-2] > 1 and rng.random() < 0.3:
        a_scale = rng.uniform(0.01, 0.05, (shape[-2], 1)).astype(np.float32)
    bias = _maybe(rng, rng.standard_normal(width, np.float32))
    return Call(draw_codes(rng, a_type, shape), b, a_scale, b_scale, a_zero, _maybe(rng, b_zero), bias)


@MICROSOFT.operator(traits=_TRAITS, shapes=_shapes, cost=_cost, sample=_sample_to_float)
def MatMulIntegerToFloat(
    op: Ops,
    A: Quantized,
    B: QuantizedWeight,
    a_scale: SingleOrHalf,
    b_scale: SingleOrHalf,
    a_zero_point: Quantized | None = None,
    b_zero_point: QuantizedWeight | None = None,
    bias: SingleOrHalf | None = None,
) -> SingleOrHalf:
    return _scaled(op, op.MatMulInteger(A, B, a_zero_point, b_zero_point), a_scale, b_scale, bias)


def _sample_dynamic(rng: np.random.Generator) -> Call:
    shape, width = rng.integers(1, 6, rng.integers(1, 4)), int(rng.integers(1, 6))
    b, scale, zero = _draw_weight(rng, draw_type(rng), shape[-1], width)
    bias = _maybe(rng, rng.standard_normal(width, np.float32))
    return Call(rng.standard_normal(shape, np.float32), b, scale, _maybe(rng, zero), bias)


@MICROSOFT.operator(
    traits=[*_TRAITS, Trait.QUANTIZING, Trait.ORDERS], shapes=_shapes, cost=_cost, sample=_sample_dynamic
)
def DynamicQuantizeMatMul(
    op: Ops,
    A: Float32,
    B: QuantizedWeight,
    b_scale: Float32,
    b_zero_point: QuantizedWeight | None = None,
    bias: Float32 | None = None,
) -> Float32:
    return dynamic_product(op, A, B, b_scale, b_zero_point, bias)


def dynamic_product(
    op: Ops, a: Value, b: Value, b_scale: Value, b_zero_point: Value | None, bias: Value | None = None
) -> Value:
    """The product of floats, which are quantized by their range, and an 8-bit weight."""
    codes, a_scale, a_zero_point = op.node("DynamicQuantizeLinear", a, outputs=3).outputs
    return _scaled(op, op.MatMulInteger(codes, b, a_zero_point, b_zero_point), a_scale, b_scale, bias)


def _gemm_shapes(node: Node, context: ShapeContext) -> list[Shape]:
    height, a_depth = known(node.operands[0].shape)[:: -1 if node.get("transA") else 1]
    b_depth, width = known(node.operands[3].shape)[:: -1 if node.get("transB") else 1]
    context.same(a_depth, b_depth)
    return [(height, width)]


def _gemm_type(node: Node) -> list[DType]:
    zero_point = node.input(8)
    return [DType.FLOAT if zero_point is None else zero_point.dtype]


def _sample_gemm(rng: np.random.Generator) -> Call:
    (a_type, b_type), (height, depth, width) = _draw_types(rng), (int(size) for size in rng.integers(1, 6, 3))
    trans_a, trans_b = (int(flag) for flag in rng.integers(2, size=2))
    a, (b, *b_parameters) = draw_codes(rng, a_type, (height, depth)), _draw_weight(rng, b_type, depth, width)
    bias_shape = [(), (width,), (height, 1), (height, width)][rng.integers(4)]
    return Call(
        a.T.copy() if trans_a else a,
        *draw_parameters(rng, a_type),
        b.T.copy() if trans_b else b,
        *b_parameters,
        _maybe(rng, np.asarray(rng.integers(-999, 999, bias_shape), np.int32)),
        *(draw_parameters(rng, a_type) if rng.random() < 0.6 else ()),
        alpha=float(rng.choice([1, 0.3])),
        transA=trans_a,
        transB=trans_b,
    )


@MICROSOFT.operator(traits=_TRAITS, shapes=_gemm_shapes, dtypes=_gemm_type, cost=_cost, sample=_sample_gemm)
def QGemm(
    op: Ops,
    A: Quantized,
    a_scale: Float32,
    a_zero_point: Quantized,
    B: QuantizedWeight,
    b_scale: Float32,
    b_zero_point: QuantizedWeight,
    C: Int32 | None = None,
    y_scale: Float32 | None = None,
    y_zero_point: ResultZero | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Result:
    """`alpha` scales C too. Without `y_scale` the result is float."""
    require((y_scale is None) == (y_zero_point is None), "y_scale and y_zero_point must be given together")
    a, b = (op.Transpose(x, perm=[1, 0]) if flag else x for x, flag in ((A, transA), (B, transB)))
    sums = op.MatMulInteger(a, b, a_zero_point, b_zero_point)
    a_scale = a_scale if alpha == 1 else op.Mul(a_scale, alpha)
    y = _scaled(op, sums if C is None else op.Add(sums, C), a_scale, b_scale, None)
    return y if y_scale is None or y_zero_point is None else quantize(op, y, y_scale, y_zero_point, y_zero_point.dtype)
