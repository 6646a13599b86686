"""Convolutions as implicit GEMM, over channels-last images."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from graphopt.runtime.cpu.codegen import BOOL, F32, Builder, Pointer, Vals, native
from graphopt.runtime.cpu.ops.copy import copy, duplicate, reshaped
from graphopt.runtime.cpu.ops.depthwise import depthwise, fits_window_kernel
from graphopt.runtime.cpu.ops.epilogue import launch_product, offer_epilogue
from graphopt.runtime.cpu.ops.images import channels_first, channels_last
from graphopt.runtime.cpu.ops.panels import Panels, packed
from graphopt.runtime.cpu.ops.products import Rows, bind_product
from graphopt.runtime.cpu.ops.strided_loops import count_of, move_row
from graphopt.runtime.cpu.ops.winograd import choose_cut, correlate_by_tiles
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import is_fixed
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.support import Windows, sliding_windows
from graphopt.runtime.strides import Ints, coalesce

planner = Planners()


@planner("Conv")
def conv(
    tape: Tape,
    x: View,
    w: View,
    bias: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> View:
    w = w.fixed()
    check_operands(x, w, bias, w.shape[0], kernel_shape, group)
    require(x.shape[1] == w.shape[1] * group)
    windows = sliding_windows(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    require(windows.fits)
    if not x.shape[0] or 0 in windows.output:
        return tape.empty((x.shape[0], w.shape[0], *windows.output), F32)
    return convolve(tape, x, w, bias, group, windows)


def convolve(tape: Tape, x: View, w: View, bias: View | None, group: int, windows: Windows) -> View:
    """A convolution whose operands have been checked, and whose result is not empty."""
    if 1 < group == w.shape[0] == x.shape[1] and fits_window_kernel(windows):
        return depthwise(tape, x, w, bias, windows)
    across = windows.input[-1], windows.kernel[-1], windows.output[-1], windows.begins[-1], windows.ends[-1]
    if x.rank > 3 and is_fixed(*across) and across == (1, 1, 1, 0, 0):
        # A signal, as an image of one column. Winograd's method works along the last axis.
        x, w = (view.transposed(range(view.rank - 1)) for view in (x, w))
        y = convolve(tape, x, w, bias, group, _without_last_axis(windows))
        return y.restrided((*y.shape, 1), (*y.strides, 1))
    filters = reshaped(tape, w, (group, w.shape[0] // group, *w.shape[1:]))
    right = packed(tape, filters.transposed((0, *range(3, filters.rank), 2, 1)), batch_rank=1)
    return channels_first(correlate(tape, x, right, bias, windows))


def _without_last_axis(windows: Windows) -> Windows:
    return Windows(*(getattr(windows, field.name)[:-1] for field in dataclasses.fields(windows)))


def check_operands(x: View, w: View, bias: View | None, filters: int, kernel_shape: Ints | None, group: int) -> None:
    require(x.dtype == w.dtype == F32 and x.rank == w.rank > 2 and w.size and 0 not in x.shape[1:])
    require(group > 0 and w.shape[0] % group == 0 and (not kernel_shape or kernel_shape == w.shape[2:]))
    require(bias is None or (bias.dtype, bias.shape) == (F32, (filters,)))


def correlate(tape: Tape, x: View, right: Panels, bias: View | None, windows: Windows) -> View:
    """The result as (image, *position, channel). `right` has the batch (group) and the depth (*tap, channel)."""
    x = channels_last(x)
    groups, is_dense = right.data.shape[0], x.strides[-1] == 1 or x.shape[-1] == 1
    result = tape.empty((x.shape[0], *windows.output, groups * right.columns), F32)
    cut, by_tiles = choose_cut(tape, x, right.columns, windows) if groups == 1 else (None, 0)
    launches = []
    if cut is not None:
        with tape.only_if(by_tiles):
            dense = x if is_dense else duplicate(tape, x)
            launches.append(launch_product(tape, *correlate_by_tiles(tape, dense, right, bias, windows, cut, result)))
    if not is_fixed(by_tiles) or not by_tiles:
        with tape.only_if(1 - by_tiles):
            left = _windows_of(tape, x, windows, groups, is_dense=is_dense)
            launches.append(launch_product(tape, *bind_product(tape, left, right, bias, result, side_by_side=True)))
    offer_epilogue(tape, result, launches)
    return result


def _windows_of(tape: Tape, x: View, windows: Windows, groups: int, *, is_dense: bool) -> Rows:
    if windows.padded != windows.input:
        x = _padded(tape, x, windows)
    elif not is_dense:
        x = duplicate(tape, x)
    channels = int(x.shape[-1]) // groups
    image_stride, *steps, _ = x.strides
    position_strides = [step * stride for step, stride in zip(steps, windows.strides, strict=True)]
    starts = x.restrided((groups, x.shape[0], *windows.output), (channels, image_stride, *position_strides))
    tap_strides = [step * dilation for step, dilation in zip(steps, windows.dilations, strict=True)]
    return Rows(starts, *_runs_of((*windows.kernel, channels), (*tap_strides, 1)))


def _runs_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[Ints, int]:
    """A window as the offsets of its contiguous runs, and their length."""
    shape, (strides,) = coalesce(shape, strides, rank=1)
    length = shape[-1] if strides[-1] == 1 else 1
    axes = [[index * stride for index in range(size)] for size, stride in zip(shape, strides, strict=True)]
    return tuple(map(sum, itertools.product(*axes[: -1 if strides[-1] == 1 else None]))), length


def _padded(tape: Tape, x: View, windows: Windows) -> View:
    inner = padded = tape.empty((x.shape[0], *windows.padded, x.shape[-1]), F32)
    tape.launch(_clear_margins(padded, padded.shape, windows.begins, windows.input))
    for axis, (begin, size) in enumerate(zip(windows.begins, windows.input, strict=True), 1):
        inner = inner.sliced(axis, begin, size)
    copy(tape, x, inner)
    return padded


@native
def _clear_margins(k: Builder, images: Pointer, shape: Vals, begins: Vals, sizes: Vals) -> None:
    *outer, width, channels = shape
    for row in k.range(0, count_of(k, outer)):
        is_inside = k.constant(1, BOOL)
        for at, begin, size in zip(k.unravel(row, outer)[1:], begins, sizes, strict=False):
            is_inside &= (at >= begin) & (at < begin + size)
        left, right = (k.select(is_inside, edge, 0) for edge in (begins[-1], begins[-1] + sizes[-1]))
        for start, count in (k.index(0), left), (right, width - right):
            move_row(k, k.constant(0), images + (row * width + start) * channels, count * channels)
