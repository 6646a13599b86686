"""Reading an image between its pixels: GridSample, AffineGrid and DeformConv, for any number of spatial axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.resize import cubic_weights
from graphopt.runtime.kernels.support import integers, sliding_windows, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

Tap: TypeAlias = tuple[Array, Array | None]
"""Along one axis: the pixel that each point reads, and its weight unless that is the only pixel."""

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}
_FAR_AWAY = 2.0**40  # outside any image, yet safe to convert to an integer


def _taps(xp: Namespace, positions: Array, mode: str) -> list[Tap]:
    positions = xp.clip(positions, -_FAR_AWAY, _FAR_AWAY)
    if mode == "nearest":
        return [(xp.rint(positions).astype(np.int64), None)]
    below = xp.floor(positions)
    fraction, index = positions - below, below.astype(np.int64)
    if mode == "linear":
        return [(index, 1 - fraction), (index + 1, fraction)]
    return [(index + step, cubic_weights(xp, xp.abs(fraction - step), -0.75)) for step in (-1, 0, 1, 2)]


def _brought_inside(xp: Namespace, index: Array, size: int, padding: str, align_corners: int) -> Array:
    """The pixel that stands in for one outside the image. With zero padding, that is an extra one at `size`."""
    if padding == "zeros":
        index = xp.where((index < 0) | (index >= size), size, index)
    elif padding == "border" or size == 1:
        index = xp.clip(index, 0, size - 1)
    else:  # the mirror is on the last pixel's center, or on its outer edge
        period = 2 * (size - 1) if align_corners else 2 * size
        index = index % period
        index = xp.where(index < size, index, period - index - (0 if align_corners else 1))
    return index


def _sample(
    xp: Namespace, x: Array, positions: Sequence[Array], mode: str, padding: str, align_corners: int = 0
) -> Array:
    """From (batch, channels, *sizes) and, for each axis, (batch, points) in pixels, to (batch, points, channels)."""
    batch, channels, *sizes = x.shape
    pixels = xp.full((batch, *(size + 1 for size in sizes), channels), "" if x.dtype == object else 0, x.dtype)
    pixels[(slice(None), *map(slice, sizes))] = xp.moveaxis(x, 1, -1)
    pixels = pixels.reshape(math.prod(pixels.shape[:-1]), channels)
    taps = [
        [(_brought_inside(xp, index, size, padding, align_corners), weight) for index, weight in _taps(xp, at, mode)]
        for at, size in zip(positions, sizes, strict=True)
    ]

    def weighted(corner: Sequence[Tap]) -> Array:
        flat = xp.arange(batch)[:, None]
        for (index, _), size in zip(corner, sizes, strict=True):
            flat = flat * (size + 1) + index
        values: Array = pixels.take(flat, axis=0)
        weights = [weight[..., None] for _, weight in corner if weight is not None]
        return values * math.prod(weights) if weights else values

    corners = map(weighted, itertools.product(*taps))
    return sum(corners, next(corners))


@KERNELS.add("GridSample", since=16)
def grid_sample(xp: Namespace, x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Array:
    if mode not in _MODES or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"unknown mode {mode!r} or padding_mode {padding_mode!r}")
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError(f"a grid of shape {list(grid.shape)} does not fit an input of shape {list(x.shape)}")
    batch, channels, *sizes = x.shape
    points = widen(grid).reshape(batch, math.prod(grid.shape[1:-1]), len(sizes)) + 1
    positions = [
        points[..., -1 - axis] / 2 * (size - 1) if align_corners else (points[..., -1 - axis] * size - 1) / 2
        for axis, size in enumerate(sizes)
    ]
    y = _sample(xp, widen(x), positions, _MODES[mode], padding_mode, align_corners)
    return y.swapaxes(1, 2).reshape(batch, channels, *grid.shape[1:-1]).astype(x.dtype, copy=False)


@KERNELS.add("AffineGrid", since=20, host_inputs=(1,))
def affine_grid(xp: Namespace, theta: Array, size: Array, *, align_corners: int) -> Array:
    sizes = integers(size)[2:]
    rank = len(sizes)
    if theta.shape[1:] != (rank, rank + 1) or min(sizes, default=-1) < 0:
        raise ValueError(f"theta of shape {list(theta.shape)} does not fit the size {integers(size)}")
    matrix = widen(theta).reshape(len(theta), *[1] * rank, rank, rank + 1)
    grid = matrix[..., rank]
    for axis, count in enumerate(sizes):
        steps = xp.arange(count, dtype=matrix.dtype)
        centers = 2 * steps / max(count - 1, 1) - 1 if align_corners else (2 * steps + 1) / count - 1
        grid = grid + centers.reshape(count, *[1] * (rank - axis)) * matrix[..., rank - 1 - axis]
    return grid.astype(theta.dtype, copy=False)


@KERNELS.add("DeformConv", since=19)
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    strides: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None,
) -> Array:
    windows = sliding_windows(x.shape[2:], w.shape[2:], strides, dilations, pads)
    batch, channels, *sizes = x.shape
    rank, taps, outputs = len(sizes), math.prod(windows.kernel), math.prod(windows.output)
    if min(group, offset_group) < 1 or channels != w.shape[1] * group or len(w) % group or channels % offset_group:
        raise ValueError(f"{channels} channels do not fit the weights, group {group} and offset_group {offset_group}")
    if offset.shape != (expected := (batch, offset_group * taps * rank, *windows.output)):
        raise ValueError(f"the offsets must have the shape {list(expected)}, not {list(offset.shape)}")

    images = batch * offset_group  # each group of channels is sampled as an image of its own
    shifts = widen(offset).reshape(images, taps, rank, outputs)
    tap_at, output_at = xp.indices(windows.kernel), xp.indices(windows.output)
    positions = []
    for axis in range(rank):
        regular = tap_at[axis].reshape(taps, 1) * windows.dilations[axis] - windows.begins[axis]
        regular = regular + output_at[axis].ravel() * windows.strides[axis]
        positions.append((shifts[:, :, axis] + regular.astype(shifts.dtype)).reshape(images, taps * outputs))
    samples = _sample(xp, widen(x).reshape(images, channels // offset_group, *sizes), positions, "linear", "zeros")
    if mask is not None:
        samples *= widen(mask).reshape(images, taps * outputs, 1)
    columns = samples.swapaxes(1, 2).reshape(batch, group, w.shape[1] * taps, outputs)
    y: Array = widen(w).reshape(group, len(w) // group, w.shape[1] * taps) @ columns
    y = y.reshape(batch, len(w), *windows.output)
    if bias is not None:
        y += widen(bias).reshape(len(w), *[1] * rank)
    return y.astype(x.dtype, copy=False)
