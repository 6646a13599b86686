"""Running totals along an axis."""

from collections.abc import Callable

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import along, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("CumSum", since=11, host_inputs=[1])
def cumulative_sum(xp: Namespace, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    return _scan(xp, xp.cumsum, 0, x, axis.item(), exclusive, reverse)


@KERNELS.add("CumProd", since=26, host_inputs=[1])
def cumulative_product(xp: Namespace, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    return _scan(xp, xp.cumprod, 1, x, axis.item(), exclusive, reverse)


def _scan(
    xp: Namespace, accumulate: Callable[..., Array], neutral: int, x: Array, axis: int, exclusive: int, reverse: int
) -> Array:
    axis = normalize_axis(axis, x.ndim)
    order = along(axis, slice(None, None, -1 if reverse else 1))
    totals = accumulate(widen(x)[order], axis=axis)
    if exclusive:
        inclusive, totals = totals, xp.full(totals.shape, neutral, totals.dtype)
        totals[along(axis, slice(1, None))] = inclusive[along(axis, slice(-1))]
    return xp.asarray(totals[order], x.dtype)


@KERNELS.add("LogCumSumExp", since=29)
def log_cumulative_sum_exp(x: Array, *, axis: int = 0) -> Array:
    # In float32, a long run of equal terms would stop growing.
    totals = np.logaddexp.accumulate(x.astype(np.float64), axis=normalize_axis(axis, x.ndim))
    return totals.astype(x.dtype)
