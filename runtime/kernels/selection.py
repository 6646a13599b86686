"""Choosing elements by a condition. Where the values decide the result's shape, the kernel runs on the host only."""

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.kernels.support.broadcasting import mixed_types
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("Where", since=9)
def where(xp: Namespace, condition: Array, a: Array, b: Array) -> Array:
    if a.dtype != b.dtype:
        raise mixed_types(a, b)
    return xp.where(condition, a, b)


@KERNELS.add("OneHot", since=9, host_inputs=[1])
def one_hot(xp: Namespace, indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    axis, count = normalize_axis(axis, indices.ndim + 1), int(depth.item())
    if count < 1 or values.shape != (2,):
        raise ValueError("the depth must be positive, and there must be two values")
    hot = xp.expand_dims(indices.astype(np.int64), axis)
    classes = xp.arange(count).reshape((count,) + (1,) * (indices.ndim - axis))
    return xp.where(xp.where(hot < 0, hot + count, hot) == classes, values[1:], values[:1])


@KERNELS.add("NonZero", since=9)
def nonzero(x: Array) -> Array:
    return np.array(np.nonzero(np.atleast_1d(widen(x))), np.int64)


@KERNELS.add("Compress", since=9)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = normalize_axis(axis, x.ndim)
    return x.compress(condition[: x.shape[axis]], axis)
