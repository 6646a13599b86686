"""Reductions over a set of axes, and the position of an extreme along one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import Ints, integers, lowest, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

Reduction = Callable[[Namespace, Array, Ints], Array]
"""It gets a widened array, and keeps the reduced axes. Its result is converted to the input's type."""


def _reduction(op_type: str, *, saturates: bool = False) -> Callable[[Reduction], Reduction]:
    def register(function: Reduction) -> Reduction:
        @KERNELS.add(op_type, host_inputs=[1])
        def reduce(
            xp: Namespace,
            x: Array,
            axes_input: Array | None = None,
            *,
            axes: Ints | None = None,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Array:
            listed = integers(axes if axes_input is None else axes_input)
            if listed or noop_with_empty_axes:
                chosen = tuple(sorted({normalize_axis(axis, x.ndim) for axis in listed}))
            else:
                chosen = tuple(range(x.ndim))
            y: Array = xp.asarray(function(xp, widen(x), chosen), x.dtype)
            if saturates and x.dtype.kind in "iu":
                y = _saturated(xp, y, function(xp, x.astype(np.float64), chosen))
            return y if keepdims else y.squeeze(chosen)

        return function

    return register


def _saturated(xp: Namespace, wrapped: Array, estimate: Array) -> Array:
    """The specification is silent on a total that overflows. onnxruntime stops at the type's limits, and so do we."""
    limits = np.iinfo(wrapped.dtype)
    low, high = wrapped.dtype.type(limits.min), wrapped.dtype.type(limits.max)
    return xp.where(estimate >= float(high), high, xp.where(estimate < float(low), low, wrapped))


@_reduction("ReduceSum", saturates=True)
def reduce_sum(xp: Namespace, x: Array, axes: Ints) -> Array:
    if xp is np and x.dtype.kind == "f" and x.size:  # starting from +0 would lose the sign of a sum of -0
        return np.add.reduce(x, axis=axes, keepdims=True, initial=-0.0)
    return x.sum(axis=axes, keepdims=True) if axes else x


@_reduction("ReduceMean")
def reduce_mean(xp: Namespace, x: Array, axes: Ints) -> Array:
    """The mean of nothing is unspecified. It is 0 here, as in onnxruntime."""
    count = math.prod([x.shape[axis] for axis in axes]) or 1
    if x.dtype.kind == "f":
        return reduce_sum(xp, x, axes) / count
    # Quotients and remainders are added apart, so that nothing overflows. The result truncates toward zero.
    x = x.astype(np.int64 if x.dtype.kind == "i" else np.uint64)
    remainders = reduce_sum(xp, x % count, axes)
    floor = reduce_sum(xp, x // count, axes) + remainders // count
    return floor + ((floor < 0) & (remainders % count != 0))


@_reduction("ReduceProd", saturates=True)
def reduce_product(xp: Namespace, x: Array, axes: Ints) -> Array:
    return x.prod(axis=axes, keepdims=True)


@_reduction("ReduceMax")
def reduce_max(xp: Namespace, x: Array, axes: Ints) -> Array:
    return x.max(axis=axes, keepdims=True) if x.size else _filled(xp, x, axes, lowest(x.dtype))


@_reduction("ReduceMin")
def reduce_min(xp: Namespace, x: Array, axes: Ints) -> Array:
    if x.size:
        return x.min(axis=axes, keepdims=True)
    return _filled(xp, x, axes, np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.inf)


def _filled(xp: Namespace, x: Array, axes: Ints, neutral: Any) -> Array:
    return xp.full(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), neutral, x.dtype)


@_reduction("ReduceL1", saturates=True)
def reduce_l1(xp: Namespace, x: Array, axes: Ints) -> Array:
    return reduce_sum(xp, xp.abs(x), axes)


@_reduction("ReduceSumSquare", saturates=True)
def reduce_sum_square(xp: Namespace, x: Array, axes: Ints) -> Array:
    return reduce_sum(xp, x * x, axes)


@_reduction("ReduceL2", saturates=True)
def reduce_l2(xp: Namespace, x: Array, axes: Ints) -> Array:
    return xp.sqrt(reduce_sum_square(xp, _real(x), axes))


@_reduction("ReduceLogSum")
def reduce_log_sum(xp: Namespace, x: Array, axes: Ints) -> Array:
    return xp.log(reduce_sum(xp, _real(x), axes))


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(xp: Namespace, x: Array, axes: Ints) -> Array:
    x = _real(x)
    peak = reduce_max(xp, x, axes)
    shift = xp.where(xp.isfinite(peak), peak, 0)
    return xp.log(reduce_sum(xp, xp.exp(x - shift), axes)) + shift


def _real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


@KERNELS.add("ArgMax")
def arg_max(xp: Namespace, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    return _position(xp, xp.argmax, x, axis, keepdims, select_last_index)


@KERNELS.add("ArgMin")
def arg_min(xp: Namespace, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    return _position(xp, xp.argmin, x, axis, keepdims, select_last_index)


def _position(xp: Namespace, find: Callable[..., Array], x: Array, axis: int, keepdims: int, last: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    found = find(xp.flip(widen(x), axis) if last else widen(x), axis=axis, keepdims=bool(keepdims))
    return xp.asarray(x.shape[axis] - 1 - found if last else found, np.int64)
