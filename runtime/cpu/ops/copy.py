"""Moving elements from one layout to another."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import Builder, ElementType, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.strided_loops import count_of, move_row
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import assumed, ceil_div, is_fixed, least, most, present
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import Ints, coalesce

planner = Planners()

_BLOCK = 4096
"""The elements in a block, of which a task takes some. What it reads and writes fits the nearest cache."""

_SQUARE = 8
_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
_CYCLES = {"dense": 2, "repeated": 2, "transposed": 6, "strided": 15}
"""For ten elements."""

FEED_CYCLES = 1
"""More for each element of a feed, such as a decoder's cache, which comes from memory."""


def copy(tape: Tape, source: View, target: View) -> None:
    """Fill `target` from a view of the same shape and type."""
    if not target.size:
        return
    form, shape, reads, writes, block = _arrange(target.shape, source.strides, target.strides, target.dtype.itemsize)
    blocks = math.prod(shape[:-2]) * ceil_div(shape[-2], block[0]) * ceil_div(shape[-1], block[1])
    call = _copy(as_bits(source), as_bits(target), shape, reads, writes, block, form=form)
    cycles = _CYCLES[form] + (0 if source.buffer.slot is None else 10 * FEED_CYCLES)
    tape.launch(call, tape.tasks(blocks, target.size * cycles // 10 + 5 * math.prod(shape[:-1])))


@functools.lru_cache(maxsize=256)
def _arrange(shape: Ints, reads: Ints, writes: Ints, itemsize: int) -> tuple[str, Ints, Ints, Ints, Ints]:
    """The kernel's form, its loops with their sizes and strides, and the height and width of a block."""
    ordered = sorted(zip(shape, reads, writes, strict=True), key=lambda loop: -abs(present(loop[2])))
    sizes, steps = coalesce(*zip(*ordered or [(1, 0, 0)], strict=True), rank=3)
    *outer, (width, read, write) = zip(sizes, *steps, strict=True)
    form = "strided" if write != 1 or read not in (0, 1) else "dense" if read else "repeated"
    if form == "strided":  # a block has the axis that is read most densely, too
        nearest = min(reversed(range(len(outer))), key=lambda axis: abs(present(outer[axis][1])) or math.inf)
        outer.append(outer.pop(nearest))
    loops, (height, read_down, _) = [*outer, (width, read, write)], outer[-1]
    if (
        (read_down, write, itemsize) == (1, 1, 4)
        and form == "strided"
        and min(assumed(height), assumed(width)) >= _SQUARE
    ):
        form = "transposed"
    elif assumed(width) < min(assumed(height), _SQUARE):
        form, loops[-2:], height, width = "strided", (loops[-1], loops[-2]), width, height
    rows = 1 if form in ("dense", "repeated") else least(height, 64)
    columns = least(width, _BLOCK // rows // _SQUARE * _SQUARE)
    block = most(_BLOCK // columns // _SQUARE * _SQUARE, rows), columns
    sizes, reads, writes = zip(*loops, strict=True)
    return form, sizes, reads, writes, block


def as_bits(view: View) -> View:
    """As integers, so that one kernel moves all types of a size."""
    return view.as_type(_BITS[view.dtype.itemsize])


def duplicate(tape: Tape, source: View, order: Sequence[int] | None = None) -> View:
    """A new temporary with the same elements, its axes in `order`."""
    target = tape.empty(source.shape, source.dtype, order)
    copy(tape, source, target)
    return target


def filled(tape: Tape, count: int, number: float, dtype: ElementType) -> View:
    """A dense vector of one number."""
    if is_fixed(count):
        return View.of(np.full(count, number, dtype))
    return duplicate(tape, View.of(np.array(number, dtype)).broadcast((count,)))


def contiguous(tape: Tape, source: View) -> View:
    return source if source.is_contiguous else duplicate(tape, source)


def reshaped(tape: Tape, source: View, shape: Sequence[int]) -> View:
    """The elements under a shape of equal size, copied only if they have to be."""
    view = source.reshaped(shape) or duplicate(tape, source).reshaped(shape)
    assert view is not None
    return view


def compacted(tape: Tape, source: View, order: Sequence[int] | None = None) -> View:
    """Like `duplicate`, but what is repeated is stored once."""
    distinct = [size if stride else least(size, 1) for size, stride in zip(source.shape, source.strides, strict=True)]
    return duplicate(tape, source.restrided(distinct, source.strides), order).broadcast(source.shape)


@planner("Concat")
def concat(tape: Tape, *parts: View, axis: int = 1) -> View:
    return joined(tape, parts, axis, output=0)


def joined(tape: Tape, parts: Sequence[View], axis: int, *, output: int | None = None) -> View:
    """If that is an `output` of the node, it may be a cache that grows, in a buffer that the caller has given."""
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        require((part.dtype, part.rank) == (first.dtype, first.rank))
        require((part.shape[:axis], part.shape[axis + 1 :]) == (before, after))
    largest = max(parts, key=lambda part: math.prod(map(assumed, part.shape)))
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    whole, holds_first = tape.result(output, shape, first.dtype, largest.order)
    start = 0
    for index, part in enumerate(parts):
        if index or not holds_first:
            copy(tape, part, whole.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return whole


@native
def _copy(
    k: Builder, source: Pointer, target: Pointer, shape: Vals, reads: Vals, writes: Vals, block: Vals, *, form: str
) -> None:
    *outer, height, width = shape
    grid = (*outer, (height + block[0] - 1) // block[0], (width + block[1] - 1) // block[1])
    for item in k.range(*k.share(count_of(k, grid))):
        *at, down, across = k.unravel(item, grid)
        from_plane, to_plane = source + k.dot(at, reads[:-2]), target + k.dot(at, writes[:-2])
        top, left = down * block[0], across * block[1]
        bottom, right = k.min(top + block[0], height), k.min(left + block[1], width)
        has_squares = (height >= _SQUARE) & (width >= _SQUARE)
        for by_squares in k.branches(has_squares) if form == "transposed" else [False]:
            for row in k.range(top, bottom, _SQUARE if by_squares else 1):
                from_row, to_row = from_plane + row * reads[-2], to_plane + row * writes[-2]
                if by_squares:
                    for column in k.range(left, right, _SQUARE):
                        y, x = k.min(row, height - _SQUARE), k.min(column, width - _SQUARE)  # the last ones overlap
                        corners = from_plane + (x * reads[-1] + y), to_plane + (y * writes[-2] + x)
                        _transpose(k, corners[0], reads[-1], corners[1], writes[-2])
                elif form in ("strided", "transposed"):
                    for column in k.range(left, right):
                        to_row[column * writes[-1]] = from_row[column * reads[-1]]
                else:
                    move_row(k, from_row[0] if form == "repeated" else from_row + left, to_row + left, right - left)


def _transpose(k: Builder, source: Pointer, read: Val, target: Pointer, write: Val) -> None:
    rows = [(source + read * row).load(_SQUARE) for row in range(_SQUARE)]
    for row, vector in enumerate(k.transpose(rows)):
        (target + write * row).store(vector)
