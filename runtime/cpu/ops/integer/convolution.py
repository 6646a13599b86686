"""Convolutions of 8-bit integers, as implicit GEMM over channels-last images."""

from __future__ import annotations

import itertools

from graphopt.runtime.cpu.codegen import I32
from graphopt.runtime.cpu.ops.copy import copy, reshaped
from graphopt.runtime.cpu.ops.images import channels_first, channels_last
from graphopt.runtime.cpu.ops.integer.formats import OperandFormat, converted
from graphopt.runtime.cpu.ops.integer.panels import packed
from graphopt.runtime.cpu.ops.integer.products import multiply, with_slack, zero_points
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.support import Windows, sliding_windows
from graphopt.runtime.strides import Ints

planner = Planners()


@planner("ConvInteger")
def conv_integer(
    tape: Tape,
    x: View,
    w: View,
    x_zero: View | None = None,
    w_zero: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> View:
    w = w.fixed()
    require(x.rank == w.rank > 2 and w.size and 0 not in x.shape[1:] and x.shape[1] == w.shape[1] * group)
    require(group > 0 and w.shape[0] % group == 0 and (not kernel_shape or kernel_shape == w.shape[2:]))
    x_zero, w_zero = zero_points(x, x_zero, 1), zero_points(w, w_zero, w.shape[0])
    windows = sliding_windows(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    require(windows.fits)
    if not x.shape[0] or 0 in windows.output:
        return tape.empty((x.shape[0], w.shape[0], *windows.output), I32)
    if 1 < group == w.shape[0] and w.shape[1] == 1:
        return channels_first(_depthwise(tape, channels_last(x), w, x_zero, w_zero, windows))
    return channels_first(_dense(tape, channels_last(x), w, x_zero, w_zero, windows, group))


def _dense(tape: Tape, x: View, w: View, x_zero: View, w_zero: View, windows: Windows, groups: int) -> View:
    channels, by_group = w.shape[1], (groups, w.shape[0] // groups)
    filters = reshaped(tape, w, (*by_group, *w.shape[1:])).transposed((0, *range(3, w.rank + 1), 2, 1))
    # Where a window's row is contiguous it is one run, which wastes less on a few channels.
    by_rows = groups == 1 and windows.dilations[-1] == 1 and windows.kernel[-1] > 1
    right = packed(tape, filters if by_rows else _by_taps(filters), reshaped(tape, w_zero, by_group))
    x, x_zero = (converted(tape, codes, right.format.left) for codes in (x, x_zero))
    is_usable = right.length % right.format.together == 0 and (not by_rows or x.strides[-2] == channels)
    x = _padded(tape, x, x_zero, windows, is_usable=is_usable)
    positions, offsets = _positions(x, windows), _offsets(x, windows, len(windows.kernel) - by_rows)
    starts = positions.restrided((groups, *positions.shape), (channels, *positions.strides))
    return multiply(tape, starts, offsets, x_zero, right, side_by_side=True)


def _depthwise(tape: Tape, x: View, w: View, x_zero: View, w_zero: View, windows: Windows) -> View:
    right = packed(tape, _by_taps(w.transposed((*range(2, w.rank), 1, 0))), w_zero, OperandFormat.PAIRS)
    x = _padded(tape, x, x_zero, windows, is_usable=w.shape[0] % tape.lanes == 0)
    offsets = _offsets(x, windows, len(windows.kernel))
    return multiply(tape, _positions(x, windows), offsets, x_zero, right, is_depthwise=True)


def _by_taps(filters: View) -> View:
    """Filters of the shape (..., channel, column), with each tap as a run of its own."""
    shape, strides = filters.shape, filters.strides
    return filters.restrided((*shape[:-2], 1, *shape[-2:]), (*strides[:-2], 0, *strides[-2:]))


def _padded(tape: Tape, x: View, zero: View, windows: Windows, *, is_usable: bool) -> View:
    """The images within margins of the zero point. They stay where they are, if they need none and are `is_usable`."""
    has_margins = windows.padded != windows.input
    if is_usable and not has_margins and x.strides[-1] == 1:
        return x
    inner = padded = with_slack(tape, (x.shape[0], *windows.padded, x.shape[-1]), x.dtype)
    if has_margins:
        copy(tape, zero.broadcast(padded.shape), padded)
    for axis, (begin, size) in enumerate(zip(windows.begins, windows.input, strict=True), 1):
        inner = inner.sliced(axis, begin, size)
    copy(tape, x, inner)
    return padded


def _positions(x: View, windows: Windows) -> View:
    """The first element of each window."""
    steps = [step * stride for step, stride in zip(x.strides[1:-1], windows.strides, strict=True)]
    return x.restrided((x.shape[0], *windows.output), (x.strides[0], *steps))


def _offsets(x: View, windows: Windows, rank: int) -> Ints:
    """Of the taps along a window's first axes."""
    axes = zip(windows.kernel[:rank], windows.dilations, x.strides[1:], strict=False)
    return tuple(map(sum, itertools.product(*([tap * gap * step for tap in range(size)] for size, gap, step in axes))))
