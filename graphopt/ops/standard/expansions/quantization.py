"""Quantizing, as arithmetic on floats."""

import numpy as np

from graphopt.builder.ops import Ops
from graphopt.builder.skip import require
from graphopt.ir import DType, Value
from graphopt.ops.standard.expansions.support import dtype_of, per_axis

_WHOLE_BYTES = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


def _quantized(op: Ops, x: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    limits, steps = np.iinfo(dtype.numpy), op.Round(op.Div(x, scale))
    shifted = steps if zero is None else op.Add(steps, zero)
    return op.Cast(op.Clip(shifted, float(limits.min), float(limits.max)), to=dtype)


def quantize_linear(
    op: Ops,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(zero) if zero else DType(output_dtype) or DType.UINT8
    require(not block_size, "it has blocks")
    require(dtype in _WHOLE_BYTES, f"its result is {dtype}")
    require(x.dtype is scale.dtype is (DType(precision) or DType.FLOAT) is DType.FLOAT, "it does not divide floats")
    scale, zero = per_axis(op, scale, x, axis), zero and per_axis(op, op.Cast(zero, to=DType.FLOAT), x, axis)
    return _quantized(op, x, scale, zero, dtype)


def dynamic_quantize_linear(op: Ops, x: Value) -> tuple[Value, Value, Value]:
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0.0), op.Max(op.ReduceMax(x, keepdims=0), 0.0)
    scale = op.Where(op.Equal(high, low), 1.0, op.Div(op.Sub(high, low), 255.0))
    zero = op.Round(op.Clip(op.Neg(op.Div(low, scale)), 0.0, 255.0))
    return _quantized(op, x, scale, zero, DType.UINT8), scale, op.Cast(zero, to=DType.UINT8)
