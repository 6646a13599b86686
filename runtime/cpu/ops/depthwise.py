"""Depthwise convolution and pooling, with a vector of channels at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from graphopt.runtime.cpu.codegen import (
    F32,
    I8,
    I64,
    U8,
    Builder,
    Callee,
    KernelCall,
    Pointer,
    Val,
    Vals,
    functions,
    native,
)
from graphopt.runtime.cpu.codegen.pinning import opaque, pinned
from graphopt.runtime.cpu.ops.copy import contiguous, duplicate, filled, reshaped
from graphopt.runtime.cpu.ops.epilogue import launch_product, offer_epilogue
from graphopt.runtime.cpu.ops.images import as_pair, channels_first, channels_last
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.support import Windows, sliding_windows

planner = Planners()

_MAX_WIDTH = 32
"""A window's row is unrolled."""

_MAX_STEP = 1 << 12
"""Of a stride, a dilation or a pad, so that no arithmetic on positions can overflow."""

_TILE = 8
"""Neighbouring outputs that are made together, so that each input is loaded once for all of them."""

_STRETCH = 8
"""The tiles between two calls of the epilogue."""


class _Across(NamedTuple):
    """The window along the last axis."""

    size: int
    stride: int
    dilation: int


def fits_window_kernel(windows: Windows) -> bool:
    steps = *windows.begins, *windows.ends, *windows.strides, *windows.dilations
    return len(windows.kernel) <= 2 and windows.kernel[-1] <= _MAX_WIDTH and all(step <= _MAX_STEP for step in steps)


def depthwise(tape: Tape, x: View, w: View, bias: View | None, windows: Windows) -> View:
    by_tap = w.transposed((*range(1, w.rank), 0))
    if w.is_known:
        taps = tape.once(by_tap, "by tap", lambda: _copied(tape.beside(w, by_tap.shape, F32), by_tap))
    else:
        taps = contiguous(tape, by_tap)
    initial = View.of(np.zeros(w.shape[0], F32)) if bias is None else contiguous(tape, bias)
    return _launch(tape, x, windows, "weigh", (taps, initial))


def _copied(target: View, source: View) -> View:
    target.numpy()[...] = source.numpy()
    return target


@planner("MaxPool")
def max_pool(tape: Tape, x: View, *, wanted: tuple[bool, ...], **attributes: Any) -> View:
    require(not any(wanted[1:]) and x.dtype in (F32, U8, I8))
    return _launch(tape, x, _pool_windows(x, attributes), "max", (None, None))


@planner("AveragePool")
def average_pool(tape: Tape, x: View, *, count_include_pad: int = 0, **attributes: Any) -> View:
    require(x.dtype == F32)
    windows = _pool_windows(x, attributes)
    counts = [View.of(np.ones(1, F32))]
    for axis, (begin, size, end) in enumerate(zip(windows.begins, windows.input, windows.ends, strict=True)):
        counts.append(tape.empty((windows.output[axis],), F32))
        window = windows.kernel[axis], windows.strides[axis], windows.dilations[axis]
        counted = (0, begin + size + end) if count_include_pad else (begin, begin + size)
        tape.launch(_count_taps(counts[-1], windows.output[axis], window, counted))
    return _launch(tape, x, windows, "mean", (counts[-2], counts[-1]))


@native
def _count_taps(k: Builder, counts: Pointer, outputs: Val, window: Vals, counted: Vals) -> None:
    """How many taps of each window lie in a range of the padded axis, and at least one."""
    size, stride, dilation = window
    for output in k.range(0, outputs):
        count = k.var(k.index(0))
        for at in k.range(output * stride, output * stride + size * dilation, dilation):
            count.value += ((at >= counted[0]) & (at < counted[1])).to(I64)
        counts[output] = k.max(count.value, 1).to(F32)


def _pool_windows(x: View, attributes: dict[str, Any]) -> Windows:
    geometry = (
        attributes.get(name) for name in ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode")
    )
    windows = sliding_windows(x.shape[2:], *geometry)
    require(x.size and fits_window_kernel(windows) and 0 not in windows.output)
    return windows


def _launch(tape: Tape, x: View, windows: Windows, mode: str, tables: tuple[View | None, View | None]) -> View:
    x = channels_last(x)
    images, channels = x.shape[0], x.shape[-1]
    if x.strides[-1] != 1 and channels > 1:
        x = duplicate(tape, x)
    x = reshaped(tape, x, (images, *as_pair(windows.input), channels))
    y = tape.empty((images, *windows.output, channels), x.dtype)
    height, width = as_pair(windows.output)
    down, across = zip(*map(as_pair, (windows.kernel, windows.strides, windows.dilations)), strict=True)
    lowest, lanes = -math.inf if x.dtype == F32 else np.iinfo(x.dtype).min, tape.lanes * 4 // x.dtype.itemsize
    outside = filled(tape, channels, lowest if mode == "max" else 0, x.dtype)
    sizes = images, height, width, channels, *as_pair(windows.input), *as_pair(windows.begins, 0)
    options = {"mode": mode, "across": _Across(*across), "is_narrow": channels < lanes}

    def bind(epilogue: KernelCall) -> KernelCall:
        return _slide(x, y, outside, tables, sizes, x.strides[:3], down, epilogue, **options)

    tasks = tape.tasks(images * height * ceil_div(width, _TILE), y.size * (math.prod(windows.kernel) + 4) // lanes)
    offer_epilogue(tape, y, [launch_product(tape, bind, tasks)])
    return channels_first(y)


@native
def _slide(
    k: Builder,
    x: Pointer,
    y: Pointer,
    outside: Pointer,
    tables: tuple[Pointer, Pointer],
    sizes: Vals,
    strides: Vals,
    down: Vals,
    epilogue: Callee,
    *,
    mode: str,
    across: _Across,
    is_narrow: bool,
) -> None:
    """`tables` are the weights by tap and the bias, or the number of elements that a mean has by row and by column.

    There is no padded copy, and no special code for the border: a pixel outside the image is read from `outside`.
    """
    images, height, width, channels, input_height, input_width, top, left = sizes
    image_stride, row_stride, column_stride = strides
    window_rows, row_step, row_gap = down
    lanes, count = k.lanes * 4 // x.dtype.itemsize, channels if is_narrow else None
    readers: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(_TILE):
        for tap in range(across.size):
            readers.setdefault(pixel * across.stride + tap * across.dilation, []).append((pixel, tap))
    columns = sorted(readers)
    masks, offsets = k.stack(I64, len(columns)), k.stack(I64, len(columns))

    tiles_per_row = (width + (_TILE - 1)) // _TILE
    first_tile, last_tile = k.share(images * height * tiles_per_row)
    done = k.var(first_tile)
    for _ in k.repeat(lambda: done.value < last_tile):
        image, row, skipped = k.unravel(done.value, (images, height, tiles_per_row))
        stretch = k.min(k.min(tiles_per_row - skipped, last_tile - done.value), _STRETCH)
        begin, end = skipped * _TILE, k.min((skipped + stretch) * _TILE, width)
        done.value += stretch
        first_output = (image * height + row) * width
        for tile in k.range(begin, end, _TILE):
            for index, column in enumerate(columns):
                at = tile * across.stride - left + column
                is_inside = (at >= 0) & (at < input_width)
                masks[index] = opaque(k.select(is_inside, k.index(-1), 0))
                offsets[index] = k.select(is_inside, at * column_stride * x.dtype.itemsize, outside.address)
            for start in k.range(0, channels, lanes):
                channel = start if is_narrow else k.min(start, channels - lanes)  # the last vector may overlap
                first = (tables[1] + channel if mode == "weigh" else outside).load(lanes, count)
                totals = [k.var(first) for _ in range(_TILE)]
                for window_row in k.range(0, window_rows):
                    at = row * row_step - top + window_row * row_gap
                    is_inside = (at >= 0) & (at < input_height)
                    line = (x + (image * image_stride + at * row_stride + channel)).address
                    taps = [
                        tables[0] + ((window_row * across.size + tap) * channels + channel)
                        for tap in range(across.size)
                        if mode == "weigh"
                    ]
                    weights = [tap.load(lanes, count) for tap in taps]
                    for holds in k.branches(is_inside):
                        for index, column in enumerate(columns if holds else ()):
                            value = k.pointer((line & masks[index]) + offsets[index], x.dtype).load(lanes, count)
                            for pixel, tap in readers[column]:
                                total = totals[pixel]
                                total.value = pinned(_combine(k, mode, total.value, value, weights, tap))
                        if weights and not holds:  # zero, unless a weight is not finite
                            nothing = sum((weight * 0 for weight in weights[1:]), weights[0] * 0)
                            for total in totals:
                                total.value += nothing
                for pixel, total in enumerate(totals):
                    with k.when(tile + pixel < end):
                        value = (
                            total.value / (tables[0][row] * tables[1][tile + pixel]) if mode == "mean" else total.value
                        )
                        (y + ((first_output + tile + pixel) * channels + channel)).store(value, count)
        with k.when(epilogue.is_given):
            k.require(epilogue(first_output + begin, end - begin, 0, channels).eq(0))


def _combine(k: Builder, mode: str, total: Val, value: Val, weights: list[Val], tap: int) -> Val:
    if mode == "max":
        return functions.maximum(total, value)
    return k.fma(value, weights[tap], total) if mode == "weigh" else total + value
