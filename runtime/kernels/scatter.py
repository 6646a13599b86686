"""Copies of a tensor with some elements replaced or combined, by index."""

import math
from collections.abc import Sequence

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.gather import element_subscript
from graphopt.runtime.kernels.support import check_indices, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "mean": "add"}


@KERNELS.add("Scatter", since=9)
@KERNELS.add("ScatterElements", since=11)
def scatter_elements(
    xp: Namespace, x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    if updates.shape != indices.shape:
        raise ValueError("the updates and the indices differ in shape")
    rows = _flat_positions(xp, element_subscript(xp, x.shape, indices, axis), x.shape, indices.shape)
    return _scattered(xp, x.reshape(-1), rows, updates.reshape(-1), reduction).reshape(x.shape)


@KERNELS.add("ScatterND", since=11)
def scatter_nd(xp: Namespace, x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if not indices.ndim or indices.shape[-1] > x.ndim:
        raise ValueError("the indices do not fit the data")
    depth = indices.shape[-1]
    indexed, rest = x.shape[:depth], x.shape[depth:]
    if updates.shape != indices.shape[:-1] + rest:
        raise ValueError(f"the updates must have the shape {list(indices.shape[:-1] + rest)}")
    rows = _flat_positions(xp, [indices[..., axis] for axis in range(depth)], indexed, indices.shape[:-1])
    table = x.reshape(math.prod(indexed), *rest)
    return _scattered(xp, table, rows, updates.reshape(rows.size, *rest), reduction).reshape(x.shape)


def _flat_positions(
    xp: Namespace, coordinates: Sequence[Array], sizes: tuple[int, ...], shape: tuple[int, ...]
) -> Array:
    """The row-major positions among `sizes` of coordinates that broadcast to `shape`."""
    positions: Array = xp.zeros(shape, np.int64)
    for coordinate, size in zip(coordinates, sizes, strict=True):
        check_indices(xp, coordinate, size)
        positions *= size
        positions += coordinate % max(size, 1)
    return positions.reshape(-1)


def _scattered(xp: Namespace, table: Array, rows: Array, updates: Array, reduction: str) -> Array:
    if reduction == "none":
        result = table.copy()
        result[rows] = updates
        return result
    if reduction not in _COMBINERS:
        raise ValueError(f"unknown reduction {reduction!r}")
    if reduction == "mean":
        return xp.asarray(_mean(xp, table, rows, updates), table.dtype)
    return xp.asarray(_combined(xp, _COMBINERS[reduction], widen(table), rows, widen(updates)), table.dtype)


def _mean(xp: Namespace, table: Array, rows: Array, updates: Array) -> Array:
    counts = _combined(xp, "add", xp.ones(table.shape[0], np.int64), rows, xp.ones(rows.size, np.int64))
    counts = counts.reshape(counts.shape + (1,) * (table.ndim - 1))
    # Each term is divided before it is added, so that the sum cannot overflow.
    if table.dtype.kind not in "iu":
        return _combined(xp, "add", table.astype(np.float64) / counts, rows, updates.astype(np.float64) / counts[rows])
    wide = np.int64 if table.dtype.kind == "i" else np.uint64
    table, updates, counts = table.astype(wide), updates.astype(wide), counts.astype(wide)
    quotients = _combined(xp, "add", table // counts, rows, updates // counts[rows])
    return quotients + _combined(xp, "add", table % counts, rows, updates % counts[rows]) // counts


def _combined(xp: Namespace, name: str, table: Array, rows: Array, updates: Array) -> Array:
    """A copy of `table` with each update folded into its row by the function `name`. Rows may repeat."""
    combine = getattr(xp, name)
    if xp is np:
        result = table.copy()
        combine.at(result, rows, updates)
        return result
    # A device's atomics cover few types and give no fixed order. So: sort by row, and total each run by doubling.
    if not rows.size:
        return table
    order = xp.argsort(rows)
    rows, totals = rows[order], updates[order]
    per_row = (-1,) + (1,) * (table.ndim - 1)
    for power in range((rows.size - 1).bit_length()):
        reach = 1 << power
        same = (rows[reach:] == rows[:-reach]).reshape(per_row)
        totals[:-reach] = xp.where(same, combine(totals[:-reach], totals[reach:]), totals[:-reach])
    result = table.copy()
    result[rows] = combine(table[rows], totals[xp.searchsorted(rows, rows)])
    return result


@KERNELS.add("TensorScatter", since=24)
def tensor_scatter(
    xp: Namespace, cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = normalize_axis(axis, cache.ndim)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ValueError(f"cannot write along axis {axis} in mode {mode!r}")
    result = cache.copy()
    target, source = result.swapaxes(1, axis), update.swapaxes(1, axis)
    batch, capacity = target.shape[:2]
    if source.shape[0] != batch or source.shape[1] > capacity or source.shape[2:] != target.shape[2:]:
        raise ValueError("the shape of the update does not fit that of the cache")
    positions = xp.arange(source.shape[1])
    if starts is not None:
        positions = positions + starts.reshape(batch, 1)
    if mode == "circular":
        positions = positions % max(capacity, 1)
    elif xp is np and (positions < 0).any():
        raise IndexError("a write index is negative")
    check_indices(xp, positions, capacity)
    target[xp.arange(batch)[:, None], positions] = source
    return result
