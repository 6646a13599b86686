"""Softmax and its relatives. Before opset 13, they work on all the axes from `axis` on, flattened into one."""

import math
from collections.abc import Callable

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("Softmax", since=13)
def softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    y = _below_peak(x, axis)
    xp.exp(y, out=y)
    y /= y.sum(axis=axis, keepdims=True)
    return xp.asarray(y, x.dtype)


@KERNELS.add("LogSoftmax", since=13)
def log_softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    y = _below_peak(x, axis)
    # The peak's own term, 1, is left to log1p: added here, it would swallow the small ones.
    terms, peaks = xp.exp(y), y == 0
    terms -= peaks
    ties = (peaks.sum(axis=axis, keepdims=True) - 1).astype(y.dtype)
    y -= xp.log1p(terms.sum(axis=axis, keepdims=True) + ties)
    return xp.asarray(y, x.dtype)


def _below_peak(x: Array, axis: int) -> Array:
    wide = widen(x)
    return wide - wide.max(axis=axis, keepdims=True)


@KERNELS.add("Hardmax", since=13)
def hardmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    positions = xp.arange(x.shape[axis]).reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    return xp.asarray(positions == xp.argmax(widen(x), axis=axis, keepdims=True), x.dtype)


def _on_flattened(function: Callable[..., Array]) -> Callable[..., Array]:
    def flattened(xp: Namespace, x: Array, *, axis: int = 1) -> Array:
        axis = normalize_axis(axis, x.ndim)
        return function(xp, x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)

    return flattened


KERNELS.add("Softmax")(_on_flattened(softmax))
KERNELS.add("LogSoftmax")(_on_flattened(log_softmax))
KERNELS.add("Hardmax")(_on_flattened(hardmax))
