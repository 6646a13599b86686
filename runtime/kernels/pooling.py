"""Pooling over sliding windows or whole images, and MaxUnpool."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.reductions import reduce_max, reduce_mean, reduce_sum
from graphopt.runtime.kernels.support import (
    Ints,
    Windows,
    along,
    check_indices,
    integers,
    lowest,
    sliding_windows,
    widen,
)
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


def _windows(x: Array, attributes: dict[str, Any]) -> Windows:
    if not attributes.get("kernel_shape"):
        raise ValueError("the attribute 'kernel_shape' is missing")
    return sliding_windows(
        x.shape[2:],
        attributes["kernel_shape"],
        attributes.get("strides"),
        attributes.get("dilations"),
        attributes.get("pads"),
        attributes.get("auto_pad", "NOTSET"),
        attributes.get("ceil_mode", 0),
    )


def _pool(combine: Callable[..., Array], padded: Array, windows: Windows) -> Array:
    """Reduce every window, one axis after the other: the passes are the sum of the kernel's sizes, not the product."""
    rank = len(windows.kernel)
    for axis in range(rank):
        first, *others = (padded[along(padded.ndim - rank + axis, tap)] for tap in windows.taps_along(axis))
        padded = combine(first, others[0]) if others else first
        for other in others[1:]:
            combine(padded, other, out=padded)
    return padded


@KERNELS.add("MaxPool")
def max_pool(
    xp: Namespace, x: Array, *, storage_order: int = 0, wanted: tuple[bool, ...], **geometry: Any
) -> tuple[Array, Array | None]:
    windows = _windows(x, geometry)
    wide = widen(x)
    padded = windows.pad(xp, wide, lowest(wide.dtype))
    y = _pool(xp.maximum, padded, windows)
    return xp.asarray(y, x.dtype), _winners(xp, padded, y, windows, storage_order) if any(wanted[1:]) else None


def _winners(xp: Namespace, padded: Array, maxima: Array, windows: Windows, column_major: int) -> Array:
    """The flat index in the input of each window's first maximum."""
    area = math.prod(windows.input)
    numbers = xp.arange(area, dtype=np.int64)
    numbers = numbers.reshape(windows.input[::-1]).T if column_major else numbers.reshape(windows.input)
    numbers = windows.pad(xp, numbers, -1)
    found = xp.full(maxima.shape, -1, np.int64)
    for tap in reversed(windows.taps):
        values = padded[tap]
        found = xp.where(((values == maxima) | (values != values)) & (numbers[tap] >= 0), numbers[tap], found)
    planes = xp.arange(math.prod(maxima.shape[:2]), dtype=np.int64)
    return found + area * planes.reshape(maxima.shape[:2] + (1,) * len(windows.input))


@KERNELS.add("AveragePool")
def average_pool(xp: Namespace, x: Array, *, count_include_pad: int = 0, **geometry: Any) -> Array:
    windows = _windows(x, geometry)
    totals = _pool(xp.add, windows.pad(xp, widen(x)), windows)
    if windows.padded == windows.input:
        return xp.asarray(totals / math.prod(windows.kernel), x.dtype)
    counted = xp.zeros(windows.padded, totals.dtype)
    if count_include_pad:  # the pads count, but not what ceil_mode adds beyond them
        counted[tuple(slice(sum(axis)) for axis in zip(windows.begins, windows.input, windows.ends, strict=True))] = 1
    else:
        counted[windows.interior] = 1
    return xp.asarray(totals / xp.maximum(_pool(xp.add, counted, windows), 1), x.dtype)


@KERNELS.add("LpPool")
def lp_pool(xp: Namespace, x: Array, *, p: float = 2, **geometry: Any) -> Array:
    windows = _windows(x, geometry)
    return xp.asarray(_pool(xp.add, windows.pad(xp, xp.abs(widen(x)) ** p), windows) ** _inverse(p), x.dtype)


def _inverse(p: float) -> float:
    if p == 0:
        raise ValueError("p is zero")
    return 1 / p


def _spatial_axes(x: Array) -> Ints:
    return tuple(range(2, x.ndim))


@KERNELS.add("GlobalAveragePool")
def global_average_pool(xp: Namespace, x: Array) -> Array:
    return xp.asarray(reduce_mean(xp, widen(x), _spatial_axes(x)), x.dtype)


@KERNELS.add("GlobalMaxPool")
def global_max_pool(xp: Namespace, x: Array) -> Array:
    return xp.asarray(reduce_max(xp, widen(x), _spatial_axes(x)), x.dtype)


@KERNELS.add("GlobalLpPool")
def global_lp_pool(xp: Namespace, x: Array, *, p: float = 2) -> Array:
    return xp.asarray(reduce_sum(xp, xp.abs(widen(x)) ** p, _spatial_axes(x)) ** _inverse(p), x.dtype)


@KERNELS.add("MaxUnpool", since=9, host_inputs=[2])
def max_unpool(
    xp: Namespace,
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    rank = x.ndim - 2
    pads, strides = pads or (0,) * 2 * rank, strides or (1,) * rank
    if indices.shape != x.shape or (len(kernel_shape), len(strides), len(pads)) != (rank, rank, 2 * rank):
        raise ValueError("the indices, kernel_shape, strides or pads do not fit the input")
    axes = zip(x.shape[2:], kernel_shape, strides, pads[:rank], pads[rank:], strict=True)
    sizes = [(size - 1) * stride + kernel - begin - end for size, kernel, stride, begin, end in axes]
    shape = (*x.shape[:2], *sizes) if output_shape is None else tuple(integers(output_shape))
    y = xp.zeros(math.prod(shape), x.dtype)
    check_indices(xp, indices, y.size)
    y[indices.reshape(-1)] = x.reshape(-1)
    return y.reshape(shape)
