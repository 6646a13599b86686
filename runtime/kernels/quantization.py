"""Between real numbers and quantized ones."""

from __future__ import annotations

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.support import convert, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_HALF_TYPES = (DType.FLOAT16, DType.BFLOAT16)


def _spread(xp: Namespace, parameter: Array, shape: tuple[int, ...], axis: int, block_size: int) -> Array:
    """A scale or a zero point, made to broadcast against a tensor: per tensor, per axis or per block."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normalize_axis(0 if len(shape) == 1 else axis, len(shape))
    if block_size > 0:
        blocks = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
        if parameter.shape != blocks:
            raise ValueError(f"blocks of {block_size} need scales of shape {list(blocks)}, not {list(parameter.shape)}")
        spread: Array = parameter.take(xp.arange(shape[axis]) // block_size, axis=axis)
        return spread
    if parameter.shape != (shape[axis],):
        raise ValueError(f"axis {axis} needs 1 or {shape[axis]} scales, not the shape {list(parameter.shape)}")
    return parameter.reshape(shape[axis], *[1] * (len(shape) - axis - 1))


def quantized(xp: Namespace, steps: Array, zero_point: Array | None, to: DType, *, saturate: bool = True) -> Array:
    """Round floats that are already divided by their scale, add the zero point, and saturate."""
    if to.is_integer:
        steps = xp.rint(steps)
    if zero_point is not None:
        steps = steps + zero_point.astype(steps.dtype)
    if to.is_integer:
        least = 0 if to.is_unsigned else -(1 << to.bits - 1)
        steps = xp.clip(steps, least, least + (1 << to.bits) - 1)
    return convert(xp, xp.asarray(steps), to, saturate=saturate)


@KERNELS.add("QuantizeLinear", since=10)
def quantize_linear(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    opset: int,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: int = 0,
) -> Array:
    to = DType(output_dtype or DType.UINT8) if zero_point is None else DType.of(zero_point.dtype)
    if output_dtype and to != output_dtype:
        raise ValueError(f"output_dtype is {DType(output_dtype)}, but the zero point is {to}")
    division = DType(precision) if precision else DType.of(scale.dtype) if opset >= 23 else DType.FLOAT
    work = division.numpy if division in (*_HALF_TYPES, DType.DOUBLE) else np.dtype(np.float32)
    divisor = _spread(xp, widen(scale).astype(work, copy=False), x.shape, axis, block_size)
    if zero_point is not None:
        zero_point = _spread(xp, widen(zero_point), x.shape, axis, block_size)
    steps = widen(xp.asarray(widen(x).astype(work, copy=False) / divisor))
    return quantized(xp, steps, zero_point, to, saturate=bool(saturate))


@KERNELS.add("DequantizeLinear", since=10)
def dequantize_linear(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = x if x.dtype == np.int32 else x.astype(np.float32)
    if zero_point is not None:
        steps = steps - _spread(xp, zero_point.astype(steps.dtype), x.shape, axis, block_size)
    real = steps.astype(np.float32, copy=False) * _spread(xp, widen(scale), x.shape, axis, block_size)
    result: Array = xp.asarray(real, DType(output_dtype).numpy if output_dtype else scale.dtype)
    return result


@KERNELS.add("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    sample = x if x.size else xp.zeros(1, x.dtype)
    low, high = xp.minimum(sample.min(), 0), xp.maximum(sample.max(), 0)
    scale = xp.where(high == low, 1, (high - low) / 255).astype(x.dtype)
    zero_point = quantized(xp, -low / scale, None, DType.UINT8)
    return quantized(xp, x / scale, zero_point, DType.UINT8), scale, zero_point
