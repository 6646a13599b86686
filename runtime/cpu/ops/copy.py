"""Moving elements from one layout to another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.runtime.cpu.codegen import Builder, Pointer, Val, native
from graphopt.runtime.cpu.planners import planner
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, coalesce, require
from graphopt.runtime.kernels.support import normalize_axis

Vals = tuple[Val, ...]


def copy(tape: Tape, source: View, target: View) -> None:
    """Fill `target` from a view of the same shape and type."""
    if not target.size:
        return
    order, bits = target.order, np.dtype(f"i{target.dtype.itemsize}")
    source, target = source.transposed(order).as_type(bits), target.transposed(order).as_type(bits)
    shape, (reads, writes) = coalesce(target.shape, source.strides, target.strides, rank=3)
    form = "strided" if writes[-1] != 1 else {0: "repeated", 1: "dense"}.get(reads[-1], "strided")
    call = _copy(source, target, shape, reads, writes, form=form)
    tape.launch(call, tape.tasks(target.size // shape[-1], 5 + shape[-1] * (1.5 if form == "strided" else 0.3)))


def duplicate(tape: Tape, source: View, order: Sequence[int] | None = None) -> View:
    """A new temporary with the same elements, its axes in `order`."""
    target = tape.empty(source.shape, source.dtype, order)
    copy(tape, source, target)
    return target


def contiguous(tape: Tape, source: View) -> View:
    return source if source.is_contiguous else duplicate(tape, source)


def reshaped(tape: Tape, source: View, shape: Sequence[int]) -> View:
    """The elements under a shape of equal size, copied only if they have to be."""
    view = source.reshaped(shape) or duplicate(tape, source).reshaped(shape)
    assert view is not None
    return view


@planner("Concat")
def concat(tape: Tape, *parts: View, axis: int = 1) -> View:
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        require((part.dtype, part.rank) == (first.dtype, first.rank))
        require((part.shape[:axis], part.shape[axis + 1 :]) == (before, after))
    largest = max(parts, key=lambda part: part.size)
    whole = tape.empty((*before, sum(part.shape[axis] for part in parts), *after), first.dtype, largest.order)
    start = 0
    for part in parts:
        copy(tape, part, whole.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return whole


@native
def _copy(k: Builder, source: Pointer, target: Pointer, shape: Vals, reads: Vals, writes: Vals, *, form: str) -> None:
    *outer, height, width = shape
    count = height
    for size in outer:
        count *= size
    start, stop = k.share(count)
    lanes = k.lanes * 4 // target.dtype.itemsize
    for plane in k.range(start // height, (stop + height - 1) // height):
        at = k.unravel(plane, outer)
        from_plane, to_plane = source + k.dot(at, reads[:-2]), target + k.dot(at, writes[:-2])
        for row in k.range(k.max(start - plane * height, 0), k.min(stop - plane * height, height)):
            from_row, to_row = from_plane + row * reads[-2], to_plane + row * writes[-2]
            whole = k.index(0) if form == "strided" else width & -lanes
            for column in k.range(0, whole, lanes):
                (to_row + column).store(
                    from_row[0].splat(lanes) if form == "repeated" else (from_row + column).load(lanes)
                )
            for column in k.range(whole, width):
                to_row[column * writes[-1]] = from_row[column * reads[-1]]
