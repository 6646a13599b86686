"""Matrix products and convolutions of quantized tensors. They are exact, though floats carry them through BLAS."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.convolution import conv
from graphopt.runtime.kernels.quantization import quantized
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_EXACT_IN_FLOAT32 = 1 << 24
_WIDEST_STEP = 255  # between an 8-bit value and its zero point


def _by_row(parameter: Array) -> Array:
    """A scale or zero point of a left operand: a vector has one entry for each row."""
    return parameter.reshape(()) if parameter.size == 1 else parameter[:, None] if parameter.ndim == 1 else parameter


def _by_column(parameter: Array) -> Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _centered(x: Array, zero_point: Array | None, dtype: type[np.floating[Any]] = np.float32) -> Array:
    result = x.astype(dtype)
    if zero_point is not None:
        result -= zero_point.astype(dtype)
    return result


@KERNELS.add("MatMulInteger", since=10)
def matmul_integer(
    xp: Namespace, a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    left = _centered(xp.atleast_2d(a), None if a_zero_point is None else _by_row(a_zero_point))
    right = b[:, None] if b.ndim == 1 else b
    outer = left.shape[:-1]
    if right.ndim == 2:  # one large product instead of one for each batch
        left = left.reshape(math.prod(outer), a.shape[-1])
    # The inner axis goes in runs so short that no partial sum is rounded.
    run = _EXACT_IN_FLOAT32 // (_WIDEST_STEP * (128 if b.dtype == np.int8 else 255)) // 64 * 64
    total: Array = (left[..., :run] @ right[..., :run, :].astype(np.float32)).astype(np.int32)
    for start in range(run, a.shape[-1], run):
        part = slice(start, start + run)
        total += (left[..., part] @ right[..., part, :].astype(np.float32)).astype(np.int32)
    if b_zero_point is not None:  # taken off afterwards, which spares a pass over the weights
        total -= left.astype(np.int32).sum(axis=-1, keepdims=True, dtype=np.int32) * _by_column(b_zero_point)
    if right.ndim == 2:
        total = total.reshape(*outer, right.shape[1])
    return total.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@KERNELS.add("QLinearMatMul", since=10)
def qlinear_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    if DType.of(a.dtype).is_integer and DType.of(b.dtype).is_integer:
        total = matmul_integer(xp, a, b, a_zero_point, b_zero_point).astype(np.float32)
    else:
        total = _centered(a, _by_row(a_zero_point)) @ _centered(b, _by_column(b_zero_point))
    factor = _by_row(widen(a_scale)) * _by_column(widen(b_scale)) / _by_row(widen(y_scale))
    return quantized(xp, total * factor, _by_row(y_zero_point), DType.of(y_zero_point.dtype))


@KERNELS.add("ConvInteger", since=10)
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **geometry: Any,
) -> Array:
    exact = np.float32 if math.prod(w.shape[1:]) * _WIDEST_STEP**2 <= _EXACT_IN_FLOAT32 else np.float64
    x = _centered(x, None if x_zero_point is None else x_zero_point.reshape(()), exact)
    w = _centered(w, None if w_zero_point is None else w_zero_point.reshape(-1, *[1] * (w.ndim - 1)), exact)
    return conv(xp, x, w, **geometry).astype(np.int64).astype(np.int32)  # in two steps, so that an overflow wraps


@KERNELS.add("QLinearConv", since=10)
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **geometry: Any,
) -> Array:
    by_channel = (-1, *[1] * (x.ndim - 2))
    total = conv_integer(xp, x, w, x_zero_point, w_zero_point, **geometry)
    if bias is not None:
        total += bias.reshape(by_channel)
    factor = x_scale.reshape(()) * w_scale.reshape(by_channel) / y_scale.reshape(())
    return quantized(xp, total.astype(np.float32) * factor, y_zero_point.reshape(()), DType.of(y_zero_point.dtype))
