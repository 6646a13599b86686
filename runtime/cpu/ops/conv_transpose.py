"""Transposed convolutions, as ordinary ones.

The output is cut into cells of one stride. What lands on one place of every cell, a phase, comes from some of the
kernel's taps, and is a convolution of the input with those taps reversed.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from graphopt.runtime.cpu.codegen import F32
from graphopt.runtime.cpu.ops.convolution import check_operands, convolve, correlate
from graphopt.runtime.cpu.ops.copy import copy, reshaped
from graphopt.runtime.cpu.ops.images import channels_first, channels_last
from graphopt.runtime.cpu.ops.panels import Panels, packed
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.conv_transpose import transposed_windows
from graphopt.runtime.kernels.support import Windows
from graphopt.runtime.strides import Ints

planner = Planners()


@planner("ConvTranspose")
def conv_transpose(
    tape: Tape,
    x: View,
    w: View,
    bias: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> View:
    w = w.fixed()
    check_operands(x, w, bias, w.shape[1] * group, kernel_shape, group)
    # The input gets a border of zeros, which an infinite weight would turn into NaN.
    require(x.shape[1] == w.shape[0] and w.is_known and tape.once(w, "finite", lambda: np.isfinite(w.numpy()).all()))
    whole = transposed_windows(
        x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    if not x.shape[0] or 0 in whole.input:
        return tape.empty((x.shape[0], w.shape[1] * group, *whole.input), F32)
    cells = tuple(
        ceil_div(begin + size, step) for begin, size, step in zip(whole.begins, whole.input, whole.strides, strict=True)
    )
    is_even = max(whole.dilations) == 1 and not any(
        size % step for size, step in zip(whole.kernel, whole.strides, strict=True)
    )
    y = (_all_phases if is_even and group == 1 else _phase_by_phase)(tape, x, w, bias, group, whole, cells)
    for axis, (begin, size) in enumerate(zip(whole.begins, whole.input, strict=True), 1):
        y = y.sliced(axis, begin, size)
    return channels_first(y)


def _all_phases(tape: Tape, x: View, w: View, bias: View | None, group: int, whole: Windows, cells: Ints) -> View:
    """Where all phases have the same window, one convolution makes them as its channels."""
    steps, rank, filters = whole.strides, len(cells), w.shape[1]
    taps = tuple(size // step for size, step in zip(whole.kernel, steps, strict=True))

    def arrange() -> Panels:
        cut = w.numpy().reshape(*w.shape[:2], *itertools.chain(*zip(taps, steps, strict=True)))
        tap_axes, phase_axes = range(2, cut.ndim, 2), range(3, cut.ndim, 2)
        matrix = np.flip(cut, tuple(tap_axes)).transpose(*tap_axes, 0, *phase_axes, 1)
        return packed(tape, View.of(matrix.reshape(1, -1, math.prod(steps) * filters), like=w), batch_rank=1)

    if bias is not None:
        bias = reshaped(tape, bias.broadcast((math.prod(steps), filters)), (math.prod(steps) * filters,))
    ones = (1,) * rank
    windows = Windows(x.shape[2:], taps, ones, ones, tuple(count - 1 for count in taps), (0,) * rank, cells)
    y = correlate(tape, x, tape.once(w, ("all phases", steps), arrange), bias, windows)
    y = reshaped(tape, y, (x.shape[0], *cells, *steps, filters))
    y = y.transposed((0, *(axis + half for axis in range(1, rank + 1) for half in (0, rank)), y.rank - 1))
    return reshaped(tape, y, (x.shape[0], *(count * step for count, step in zip(cells, steps, strict=True)), filters))


def _phase_by_phase(tape: Tape, x: View, w: View, bias: View | None, group: int, whole: Windows, cells: Ints) -> View:
    steps, rank, filters = whole.strides, len(cells), w.shape[1] * group
    require(math.prod(steps) <= 256)

    def arrange() -> View:
        grouped = w.numpy().reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
        return View.of(grouped.reshape(filters, -1, *whole.kernel), like=w)

    by_filter = tape.once(w, ("by filter", group), arrange)
    y = tape.empty((x.shape[0], *(count * step for count, step in zip(cells, steps, strict=True)), filters), F32)
    for phase in itertools.product(*map(range, steps)):
        target, kernel, gaps, begins = y, by_filter, [], []
        for axis, (place, step, dilation) in enumerate(zip(phase, steps, whole.dilations, strict=True)):
            taps = [tap for tap in range(whole.kernel[axis]) if tap * dilation % step == place]
            common, last = math.gcd(step, dilation), max(taps, default=0)
            target = target.sliced(axis + 1, place, cells[axis], step)
            kernel = kernel.sliced(axis + 2, last, len(taps), -step // common)
            gaps.append(dilation // common)
            begins.append(last * dilation // step)
        if kernel.size:
            windows = Windows(
                x.shape[2:], kernel.shape[2:], (1,) * rank, tuple(gaps), tuple(begins), (0,) * rank, cells
            )
            copy(tape, channels_last(convolve(tape, x, kernel, bias, group, windows)), target)
        else:
            copy(tape, (bias or View.of(np.zeros((), F32))).broadcast(target.shape), target)
    return y
