"""The packed form of 8-bit weights.

A panel holds a few columns, and each of its rows has 32 bits for each of them. The first two rows are the columns'
terms (see the package): `sum(w - zw)` and `rest`. Each further row is one step of the product: four bytes, or two
int16, of consecutive depth. A run of the depth is filled up with zeros to whole steps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import I16, I32, U8, Builder, Pointer, Val, Vals, dot_products, native
from graphopt.runtime.cpu.ops.integer.formats import OperandFormat, best_format
from graphopt.runtime.cpu.ops.panels import is_permutation
from graphopt.runtime.cpu.ops.strided_loops import count_of
from graphopt.runtime.cpu.sizes import ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, View
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.strides import coalesce

TERM_ROWS = 2


def panel_width(lanes: int) -> int:
    """Four registers, or two where there are only sixteen."""
    return 64 if lanes == 16 else 16


class IntegerPanels(NamedTuple):
    data: View
    """Of the shape (*batch, panel, row, panel width)."""
    columns: int
    length: int
    """Of a run, before it is filled up."""
    format: OperandFormat
    has_rest: bool


def packed(tape: Tape, weights: View, zeros: View, format: OperandFormat | None = None) -> IntegerPanels:
    """Pack weights of the shape (*batch, *runs, tap, channel, column): once if they are known, else each time.

    The taps and channels make one run. The zero points have the shape (*batch, column).
    """
    if not (weights.is_known and zeros.is_known):
        format = format or best_format(tape.engine.target, are_small=False)
        return _pack_as(tape, weights, zeros, format, has_rest=format is not OperandFormat.PAIRS)

    def pack_permanently() -> IntegerPanels:
        low, high = _extremes(weights.numpy(), zeros.numpy())
        chosen = format or best_format(tape.engine.target, are_small=max(-low, high) <= dot_products.SEVEN_BITS)
        limits = np.iinfo(chosen.right)
        panels = _pack_as(tape, weights, zeros, chosen, has_rest=low < limits.min or high > limits.max)
        if isinstance(weight := weights.buffer.data, ResidentWeight) and is_permutation(weights):
            layout = View(Buffer(0), weights.dtype, weights.shape, weights.strides, weights.offset)
            points = zeros.numpy().copy()
            weight.supersede(lambda array: _unpack(panels, points, layout.over(array)))
        return panels

    return tape.once(weights, ("integer panels", format, zeros.shape, zeros.numpy().tobytes()), pack_permanently)


def _extremes(weights: Array, zeros: Array) -> tuple[int, int]:
    depth = tuple(range(zeros.ndim - 1, weights.ndim - 1)) if zeros.min() < zeros.max() else None
    low, high = (bound(axis=depth).astype(I16) - zeros for bound in (weights.min, weights.max))
    return int(low.min()), int(high.max())


def _pack_as(tape: Tape, weights: View, zeros: View, format: OperandFormat, *, has_rest: bool) -> IntegerPanels:
    rank, width = zeros.rank - 1, panel_width(tape.lanes)
    batch, (*runs, taps, channels, columns) = weights.shape[:rank], weights.shape[rank:]
    steps = math.prod(runs) * ceil_div(taps * channels, format.together)
    shape = (*batch, ceil_div(columns, width), TERM_ROWS + steps, width)
    is_known = weights.is_known and zeros.is_known
    target = tape.beside(weights, shape, I32) if is_known else tape.empty(shape, I32)
    outer, outer_strides = coalesce(batch, weights.strides[:rank], zeros.strides[:rank], rank=1)
    run_shape, (run_strides,) = coalesce(runs, weights.strides[rank:-3], rank=2)
    call = _pack(
        (weights, zeros, target),
        outer,
        tuple(outer_strides),
        (*run_shape, taps, channels, columns),
        (*run_strides, *weights.strides[-3:]),
        zeros.strides[-1],
        int(has_rest),
        format=format,
    )
    (tape.run_now if is_known else tape.launch)(call, tape.tasks(math.prod(shape[:-2]), 2 * weights.size))
    return IntegerPanels(target, columns, taps * channels, format, has_rest)


def _unpack(panels: IntegerPanels, zeros: Array, weights: Array) -> None:
    data, together = panels.data.numpy(), panels.format.together
    *batch, count, _, width = data.shape
    for index in range(count):
        columns = slice(index * width, (index + 1) * width)
        part, panel = weights[..., columns], data[..., index, :, :]
        steps = panel[..., TERM_ROWS:, :].view(panels.format.right).reshape(*batch, -1, width, together)
        runs = steps.swapaxes(-1, -2).reshape(*batch, -1, ceil_div(panels.length, together) * together, width)
        shift = zeros[..., columns] - panel[..., 1, : part.shape[-1]]
        part[...] = (runs[..., : panels.length, : part.shape[-1]] + shift[..., None, None, :]).reshape(part.shape)


@native
def _pack(
    k: Builder,
    tensors: tuple[Pointer, Pointer, Pointer],
    batch: Vals,
    batch_strides: tuple[Vals, Vals],
    shape: Vals,
    strides: Vals,
    zero_stride: Val,
    has_rest: Val,
    *,
    format: OperandFormat,
) -> None:
    weights, zeros, target = tensors
    *runs, taps, channels, columns = shape
    *run_strides, tap_stride, channel_stride, column_stride = strides
    width, together = panel_width(k.lanes), format.together
    length, run_count, across = taps * channels, count_of(k, runs), (columns + (width - 1)) // width
    steps, line = (length + (together - 1)) // together, k.stack(weights.dtype, width)
    for panel in k.range(*k.share(count_of(k, batch) * across)):
        *entry, number = k.unravel(panel, (*batch, across))
        filled = k.min(columns - number * width, width)

        def gathered(start: Pointer, stride: Val, filled: Val = filled) -> Val:
            for is_dense in k.branches(stride.eq(1) & filled.eq(width)):
                if is_dense:
                    line.store(start.load(width))
                else:
                    line.store(k.constant(0, line.dtype, width))
                    for column in k.range(0, filled):
                        line[column] = start[column * stride]
            return line.load(width).to(I32)

        zero = gathered(zeros + (k.dot(entry, batch_strides[1]) + number * width * zero_stride), zero_stride)
        shift = k.select(has_rest.ne(0), 128 if weights.dtype == U8 else 0, zero)
        corner = weights + (k.dot(entry, batch_strides[0]) + number * width * column_stride)
        rows, total = target + panel * (TERM_ROWS + run_count * steps) * width, k.var(zero.like(0))
        for run in k.range(0, run_count):
            start, word = corner + k.dot(k.unravel(run, runs), run_strides), k.var(zero.like(0))
            for tap in k.range(0, taps):
                for channel in k.range(0, channels):
                    value = gathered(start + (tap * tap_stride + channel * channel_stride), column_stride)
                    total.value += value - zero
                    depth, bits = tap * channels + channel, 32 // together
                    place = depth & (together - 1)
                    field = ((value - shift) & ((1 << bits) - 1)) << (place * bits).to(I32)
                    word.value = k.select(place.eq(0), field, word.value | field)
                    (rows + (TERM_ROWS + run * steps + depth // together) * width).store(word.value)
        rows.store(total.value)
        (rows + width).store(zero - shift)
