"""Operators that sort: TopK and Unique."""

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_PARTITION_FROM = 512
"""The length from which selecting a few elements beats sorting them all."""


@KERNELS.add("TopK", host_inputs=[1])
def top_k(
    xp: Namespace, x: Array, k_input: Array | None = None, *, k: int = 0, axis: int = -1, largest: int = 1
) -> tuple[Array, Array]:
    """Always sorted. Of equal elements, the earlier comes first, and NaN is larger than any number."""
    axis = normalize_axis(axis, x.ndim)
    count, size = k if k_input is None else k_input.item(), x.shape[axis]
    if not 0 <= count <= size:
        raise ValueError(f"cannot take {count} of {size} elements")
    keys = widen(x).swapaxes(axis, -1)
    if xp is np and size >= _PARTITION_FROM and 0 < count <= size // 4 and not np.isnan(keys).any():
        order = _smallest(_descending(keys) if largest else keys, count)
    elif largest:
        order = size - 1 - xp.argsort(keys[..., ::-1], axis=-1, kind="stable")[..., ::-1][..., :count]
    else:
        order = xp.argsort(keys, axis=-1, kind="stable")[..., :count]
    indices = order.swapaxes(axis, -1).astype(np.int64)
    return xp.take_along_axis(x, indices, axis), indices


def _descending(keys: Array) -> Array:
    return -keys if keys.dtype.kind == "f" else ~keys  # negating an integer can overflow


def _smallest(keys: Array, count: int) -> Array:
    """The start of a stable argsort along the last axis, in linear time."""
    threshold = np.partition(keys, count - 1)[..., count - 1 : count]
    below, tied = keys < threshold, keys == threshold
    room = count - below.sum(axis=-1, keepdims=True)
    chosen = np.nonzero(below | (tied & (tied.cumsum(axis=-1) <= room)))[-1].reshape(*keys.shape[:-1], count)
    return np.take_along_axis(chosen, np.argsort(np.take_along_axis(keys, chosen, -1), kind="stable"), -1)


@KERNELS.add("Unique", since=11)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, Array, Array, Array]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = normalize_axis(axis, x.ndim)
    keys = widen(x)
    if x.ndim > 1:  # NumPy compares slices of numbers only, so each element becomes its rank
        keys = np.unique(keys, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(keys, True, True, True, axis=axis if x.ndim > 1 else None)
    inverse = inverse.reshape(-1)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), first.astype(np.int64), inverse.astype(np.int64), counts.astype(np.int64)
