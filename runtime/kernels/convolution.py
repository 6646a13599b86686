"""Convolution, as matrix products of the weights with the input's windows."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import Ints, Windows, sliding_windows, widen
from graphopt.runtime.kernels.support.broadcasting import mixed_types
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

HOST_SCRATCH_BYTES = 8 << 20
DEVICE_SCRATCH_BYTES = 256 << 20

_FEW_FILTERS = 4
"""With fewer in a group, as in a depthwise convolution, memory sets the pace: the blocks should stay in the cache."""

_WIDE_ENOUGH = 128
"""From this many positions, one image alone makes an efficient product."""


@KERNELS.add("Conv")
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_weights(x, w, kernel_shape, group)
    filters = w.shape[0]
    if x.shape[1] != w.shape[1] * group or (bias is not None and bias.shape != (filters,)):
        raise ValueError(f"the channels of the input, the weights and the bias do not agree, in {group} groups")
    windows = sliding_windows(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    if not windows.fits:
        raise ValueError("the kernel does not fit the padded input")
    weights = widen(w).reshape(group, filters // group, math.prod(w.shape[1:]))
    y = _correlate(xp, windows.pad(xp, widen(x)), weights, windows)
    if bias is not None:
        y += widen(bias).reshape((filters,) + (1,) * (x.ndim - 2))
    return xp.asarray(y, x.dtype)


def check_weights(x: Array, w: Array, kernel_shape: Ints | None, group: int) -> None:
    if x.dtype != w.dtype:
        raise mixed_types(x, w)
    if x.ndim < 3 or w.ndim != x.ndim or (kernel_shape and kernel_shape != w.shape[2:]):
        raise ValueError("the shape of the weights does not fit the input or kernel_shape")
    if group < 1 or w.shape[0] % group:
        raise ValueError(f"{w.shape[0]} channels do not divide into {group} groups")


def scratch_elements(xp: Namespace, like: Array) -> int:
    """How many elements a kernel may unfold at a time."""
    return (HOST_SCRATCH_BYTES if xp is np else DEVICE_SCRATCH_BYTES) // like.dtype.itemsize


def _correlate(xp: Namespace, padded: Array, weights: Array, windows: Windows) -> Array:
    """`weights` has the axes (group, filter, channel and tap)."""
    batch, (groups, filters, depth) = padded.shape[0], weights.shape
    positions = math.prod(windows.output)
    shape = (batch, groups * filters, *windows.output)
    if not (batch and positions and weights.size):
        return xp.zeros(shape, padded.dtype)
    if max(windows.kernel) == 1 and (batch == 1 or positions >= _WIDE_ENOUGH):  # the input is already the matrix
        return xp.matmul(weights, padded[windows.taps[0]].reshape(batch, groups, depth, positions)).reshape(shape)

    patches = _patches(xp, padded, groups, windows)
    room = scratch_elements(xp, padded)
    if batch == 1 and patches.size <= room:
        return xp.matmul(weights, xp.ascontiguousarray(patches).reshape(groups, depth, positions)).reshape(shape)

    if xp is np and filters < _FEW_FILTERS:
        room //= 8
    scratch = xp.empty(min(max(room, depth), patches.size), padded.dtype)  # reused: fresh pages cost more than the copy
    y = xp.empty((batch, groups, filters, *windows.output), padded.dtype)
    by_group = xp.moveaxis(y, 0, 2)
    taps = (slice(None),) * (1 + len(windows.kernel))
    for images, some, *region in _blocks((batch, groups, *windows.output), room // depth):
        target = by_group[(some, slice(None), images, *region)]
        block = patches[(some, *taps, images, *region)]
        columns = scratch[: block.size].reshape(block.shape)
        columns[...] = block
        target[...] = xp.matmul(weights[some], columns.reshape(block.shape[0], depth, -1)).reshape(target.shape)
    return y.reshape(shape)


def _patches(xp: Namespace, padded: Array, groups: int, windows: Windows) -> Array:
    """A view of every window, with the axes (group, channel, *tap, image, *position)."""
    batch, channels = padded.shape[0], padded.shape[1] // groups
    image_step, channel_step, *steps = padded.strides
    tap_steps = [step * dilation for step, dilation in zip(steps, windows.dilations, strict=True)]
    position_steps = [step * stride for step, stride in zip(steps, windows.strides, strict=True)]
    shape = (groups, channels, *windows.kernel, batch, *windows.output)
    strides = (channel_step * channels, channel_step, *tap_steps, image_step, *position_steps)
    if xp is np and padded.flags.c_contiguous:  # a tenth of the overhead
        return np.ndarray(shape, padded.dtype, padded, 0, strides)
    return xp.lib.stride_tricks.as_strided(padded, shape, strides)


def _blocks(sizes: Ints, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut an index space into blocks of at most `limit` points, keeping the later axes whole where they fit."""
    cuts = []
    for size in reversed(sizes):
        step = max(min(size, limit), 1)
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        limit //= size
    return itertools.product(*reversed(cuts))
