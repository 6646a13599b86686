"""Reading and writing elements by index. Every index is checked where it is used."""

from __future__ import annotations

from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import I32, I64, Builder, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.copy import as_bits, contiguous, copy
from graphopt.runtime.cpu.ops.strided_loops import count_of, move_row, positions, spread
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import Ints, coalesce

planner = Planners()


@planner("Gather")
def gather(tape: Tape, x: View, indices: View, *, axis: int = 0) -> View:
    axis = normalize_axis(axis, x.rank)
    require(indices.dtype in (I32, I64))
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    reads = (*x.strides[:axis], *(0,) * indices.rank, *x.strides[axis + 1 :])
    if (indices.is_known or indices.buffer.numbers is not None) and indices.size == 1:
        (index,), size = tape.sizes(indices), x.shape[axis]
        require(-size <= index < size)
        return x.restrided(shape, reads, (index + size if index < 0 else index) * x.strides[axis])
    picks = (*(0,) * axis, *indices.strides, *(0,) * (x.rank - axis - 1))
    return _gathered(tape, x, indices, shape, reads, picks, range(axis, axis + 1))


@planner("GatherElements", since=11)
def gather_elements(tape: Tape, x: View, indices: View, *, axis: int = 0) -> View:
    axis = normalize_axis(axis, x.rank)
    require(indices.rank == x.rank)
    require(all(indices.shape[other] <= x.shape[other] for other in range(x.rank) if other != axis))
    reads = (*x.strides[:axis], 0, *x.strides[axis + 1 :])
    return _gathered(tape, x, indices, indices.shape, reads, indices.strides, range(axis, axis + 1))


@planner("GatherND", since=11)
def gather_nd(tape: Tape, x: View, indices: View, *, batch_dims: int = 0) -> View:
    require(0 <= batch_dims < min(x.rank, indices.rank) and x.shape[:batch_dims] == indices.shape[:batch_dims])
    require(batch_dims < (end := batch_dims + int(indices.shape[-1])) <= x.rank)
    shape = (*indices.shape[:-1], *x.shape[end:])
    reads = (*x.strides[:batch_dims], *(0,) * (indices.rank - 1 - batch_dims), *x.strides[end:])
    picks = (*indices.strides[:-1], *(0,) * (x.rank - end))
    return _gathered(tape, x, indices, shape, reads, picks, range(batch_dims, end))


@planner("ScatterND", since=11)
def scatter_nd(tape: Tape, x: View, indices: View, updates: View, *, reduction: str = "none") -> View:
    require(reduction == "none" and indices.dtype == I64 and updates.dtype == x.dtype and indices.rank)
    require(
        0 < (depth := int(indices.shape[-1])) <= x.rank and updates.shape == (*indices.shape[:-1], *x.shape[depth:])
    )
    require(updates.size or not indices.size)
    result = changeable(tape, x)
    if updates.size:
        shape, (picks,) = coalesce(indices.shape[:-1], indices.strides[:-1], rank=2)
        lookup = indices, indices.strides[-1], x.shape[:depth], result.strides[:depth]
        source, target = as_bits(contiguous(tape, updates)), as_bits(result)
        rows, (steps,) = coalesce(x.shape[depth:], result.strides[depth:], rank=2)
        # As one task, so that the last of two equal indices wins.
        tape.launch(_scatter(source, target, lookup, shape, picks, rows, steps))
    return result


def changeable(tape: Tape, x: View) -> View:
    """The same elements, in memory that may be written: where they are, if the caller has asked for that."""
    result, holds_past = tape.result(0, x.shape, x.dtype, None)
    if not holds_past:
        copy(tape, x, result)
    return result


def _gathered(tape: Tape, x: View, indices: View, shape: Ints, reads: Ints, picks: Ints, axes: range) -> View:
    """Along the result, `reads` are the strides in `x`, and `picks` those to the tuple of indices for its `axes`."""
    result = tape.empty(shape, x.dtype)
    require(indices.dtype in (I32, I64) and (result.size or not indices.size))
    if not result.size:
        return result
    sizes, (reads, picks) = coalesce(shape, reads, picks, rank=1)
    width = sizes[-1] if (reads[-1], picks[-1]) == (1, 0) else 1
    sizes, steps = coalesce((*sizes[:-1], sizes[-1] // width), reads, picks, rank=2)
    chosen = slice(axes.start, axes.stop)
    lookup = indices, indices.strides[-1] if len(axes) > 1 else 0, x.shape[chosen], x.strides[chosen]
    call = _gather(as_bits(x), as_bits(result), lookup, sizes, tuple(steps), width)
    tape.launch(call, tape.tasks(result.size // width, 5 * (result.size // width) + result.size // 4))
    return result


_Lookup = tuple[Pointer, Val, Vals, Vals]
"""The indices, the stride within a tuple of them, and the sizes and strides of the axes that a tuple picks from."""


def _offset(k: Builder, lookup: _Lookup, start: Val) -> Val:
    indices, step, sizes, strides = lookup
    coordinates = []
    for position, size in enumerate(sizes):
        index = indices[start + step * position].to(I64)
        index = k.select(index < 0, index + size, index)
        k.require((index >= 0) & (index < size))
        coordinates.append(index)
    return k.dot(coordinates, strides)


@native
def _gather(
    k: Builder, source: Pointer, target: Pointer, lookup: _Lookup, shape: Vals, strides: tuple[Vals, ...], width: Val
) -> None:
    for item, (read, pick) in positions(k, *k.share(count_of(k, shape)), shape, strides):
        move_row(k, source + (read + _offset(k, lookup, pick)), target + item * width, width)


@native
def _scatter(
    k: Builder, source: Pointer, target: Pointer, lookup: _Lookup, shape: Vals, picks: Vals, rows: Vals, steps: Vals
) -> None:
    size = count_of(k, rows)
    for item, (pick,) in positions(k, k.index(0), count_of(k, shape), shape, [picks]):
        spread(k, source + item * size, target + _offset(k, lookup, pick), rows, steps)
