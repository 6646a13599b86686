"""Operators that walk along one axis: running sums, integer reductions, and the positions of extremes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import F32, F64, I32, I64, Builder, Pointer, Val, Vals, functions, native
from graphopt.runtime.cpu.ops.copy import duplicate, reshaped
from graphopt.runtime.cpu.ops.strided_loops import count_of, positions
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import Ints, coalesce

planner = Planners()

_TYPES = F32, F64, I32, I64
_SAFE_TOTAL = 1 << 61

_Lines = tuple[Vals, tuple[Vals, ...]]
"""The sizes of the other axes, and the strides of each tensor along them."""


def _lines(axis: int, *views: View) -> tuple[Ints, tuple[Ints, ...]]:
    others = [other for other in views[0].order if other != axis]
    shape, strides = coalesce(views[0].transposed(others).shape, *[x.transposed(others).strides for x in views], rank=2)
    return shape, tuple(strides)


def _each_line(k: Builder, lines: _Lines, *tensors: Pointer) -> Iterator[list[Pointer]]:
    for _, offsets in positions(k, *k.share(count_of(k, lines[0])), *lines):
        yield [tensor + offset for tensor, offset in zip(tensors, offsets, strict=True)]


def _dense(tape: Tape, x: View, axis: int) -> View:
    if x.strides[axis] == 1 or x.shape[axis] == 1:
        return x
    return duplicate(tape, x, [*(other for other in x.order if other != axis), axis])


def _resized(shape: Ints, axis: int, size: int) -> Ints:
    return (*shape[:axis], size, *shape[axis + 1 :])


@planner("CumSum", since=11)
def cumulative_sum(tape: Tape, x: View, axis_input: View, *, exclusive: int = 0, reverse: int = 0) -> View:
    require(x.dtype in _TYPES and axis_input.size == 1)
    axis = normalize_axis(tape.integers(axis_input)[0], x.rank)
    result, length = tape.empty(x.shape, x.dtype, x.order), x.shape[axis]
    if x.size:
        source, target = (view.sliced(axis, length - 1, length, -1) if reverse else view for view in (x, result))
        steps = length, source.strides[axis], target.strides[axis]
        call = _accumulate(source, target, _lines(axis, x, result), steps, is_exclusive=bool(exclusive))
        tape.launch(call, tape.tasks(x.size // length, 4 * x.size))
    return result


@native
def _accumulate(k: Builder, x: Pointer, y: Pointer, lines: _Lines, steps: Vals, *, is_exclusive: bool) -> None:
    length, read, write = steps
    for source, target in _each_line(k, lines, x, y):
        total = k.var(source[0])
        target[0] = 0 if is_exclusive else total.value
        for index in k.range(1, length):
            before = total.value
            total.value += source[index * read]
            target[index * write] = before if is_exclusive else total.value


def reduce_integers(tape: Tape, kind: str, x: View, axes: Ints) -> View:
    """`sum`, `max` or `min`, with the axes kept."""
    require(x.dtype.kind in "ib" and x.size and (kind != "sum" or x.dtype.kind == "i"))
    folded = sorted(set(axes))
    kept = [axis for axis in range(x.rank) if axis not in folded]
    shape, length = x.transposed(kept).shape, math.prod(x.transposed(folded).shape)
    source, result = reshaped(tape, x.transposed((*kept, *folded)), (*shape, length)), tape.empty((*shape, 1), x.dtype)
    call = _reduce(source, result, _lines(len(kept), source, result), length, source.strides[-1], kind=kind)
    tape.launch(call, tape.tasks(result.size, 2 * x.size))
    return reshaped(tape, result, [1 if axis in folded else size for axis, size in enumerate(x.shape)])


@native
def _reduce(k: Builder, x: Pointer, y: Pointer, lines: _Lines, length: Val, step: Val, *, kind: str) -> None:
    """A sum that comes near the limits of its type is left to NumPy, which saturates."""
    for source, target in _each_line(k, lines, x, y):
        total = k.var(k.index(0) if kind == "sum" else source[0].to(I64))
        for index in k.range(0, length):
            value = source[index * step].to(I64)
            if kind == "sum":
                total.value += value
                k.require((k.min(value, total.value) > -_SAFE_TOTAL) & (k.max(value, total.value) < _SAFE_TOTAL))
            else:
                total.value = (k.max if kind == "max" else k.min)(total.value, value)
        target[0] = total.value.to(x.dtype)
        k.require(target[0].to(I64).eq(total.value))


@planner("ArgMax", "ArgMin")
def extreme_position(tape: Tape, x: View, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> View:
    axis = normalize_axis(axis, x.rank)
    require(x.dtype in _TYPES and 0 < x.shape[axis] < 1 << 30)
    result = tape.empty(_resized(x.shape, axis, 1), I64)
    if x.size:
        x = _dense(tape, x, axis)
        options = {"is_max": tape.node is not None and tape.node.op == "ArgMax", "is_last": bool(select_last_index)}
        call = _find_extreme(x, result, _lines(axis, x, result), x.shape[axis], **options)
        tape.launch(call, tape.tasks(result.size, 30 * result.size + x.size // 2))
    return result if keepdims else result.transposed([other for other in range(x.rank) if other != axis])


@native
def _find_extreme(
    k: Builder, x: Pointer, y: Pointer, lines: _Lines, length: Val, *, is_max: bool, is_last: bool
) -> None:
    """First the extreme, then its place. As in NumPy, NaN is both the largest and the least."""
    combine, choose = functions.maximum if is_max else functions.minimum, k.max if is_last else k.min
    for source, target in _each_line(k, lines, x, y):
        extremes = k.var(source[0].splat(k.lanes))
        for column, count in k.vectors(0, length):
            value = combine(extremes.value, (source + column).load(k.lanes, count))
            extremes.value = value if count is None else k.select(k.mask(count, k.lanes), value, extremes.value)
        extreme = k.reduce(extremes.value, combine)
        found = k.var(k.constant(0 if is_last else np.iinfo(I32).max, I32, k.lanes))
        for column, count in k.vectors(0, length):
            value = (source + column).load(k.lanes, count)
            is_there = value.eq(extreme) | value.ne(value)
            is_there = is_there if count is None else is_there & k.mask(count, k.lanes)
            place = k.vector(range(k.lanes), I32) + column.to(I32)
            found.value = k.select(is_there, choose(found.value, place), found.value)
        target[0] = k.reduce(found.value, choose).to(I64)


@planner("TopK")
def top_k(
    tape: Tape, x: View, k_input: View | None = None, *, k: int = 0, axis: int = -1, largest: int = 1
) -> list[View]:
    axis = normalize_axis(axis, x.rank)
    require(x.dtype in _TYPES and (k_input is None or k_input.size == 1))
    count, length = k if k_input is None else tape.sizes(k_input)[0], x.shape[axis]
    require(0 <= count <= length)
    order = [*(other for other in range(x.rank) if other != axis), axis]
    values, indices = (tape.empty(_resized(x.shape, axis, count), dtype, order) for dtype in (x.dtype, I64))
    if values.size:
        sizes = length, x.strides[axis], count
        call = _select(x, values, indices, _lines(axis, x, values, indices), sizes, is_largest=bool(largest))
        tape.launch(call, tape.tasks(x.size // length, 3 * x.size + 100 * values.size))
    return [values, indices]


@native
def _select(
    k: Builder, x: Pointer, y: Pointer, places: Pointer, lines: _Lines, sizes: Vals, *, is_largest: bool
) -> None:
    """A heap with the worst at its root, which is then sorted. Of equals the earlier is better, and NaN is largest."""
    length, step, count = sizes

    def beats(a: Val, b: Val) -> Val:
        high, low = (a, b) if is_largest else (b, a)
        return (high > low) | (high.ne(high) & low.eq(low))

    def is_worse(a: tuple[Val, Val], b: tuple[Val, Val]) -> Val:
        return beats(b[0], a[0]) | (~beats(a[0], b[0]) & (a[1] > b[1]))

    def sink(values: Pointer, indices: Pointer, item: tuple[Val, Val], root: Val, size: Val) -> None:
        hole, end = k.var(root), k.var(size)
        for _ in k.repeat(lambda: 2 * hole.value + 1 < end.value):
            left = 2 * hole.value + 1
            right = k.min(left + 1, size - 1)
            child = k.select(is_worse((values[right], indices[right]), (values[left], indices[left])), right, left)
            for moves_up in k.branches(is_worse((values[child], indices[child]), item)):
                if moves_up:
                    values[hole.value], indices[hole.value], hole.value = values[child], indices[child], child
                else:
                    end.value = k.index(0)
        values[hole.value], indices[hole.value] = item

    for source, values, indices in _each_line(k, lines, x, y, places):
        for done in k.range(0, count):
            index = count - 1 - done
            sink(values, indices, (source[index * step], index), index, count)
        for index in k.range(count, length):
            with k.when(beats(source[index * step], values[0])):
                sink(values, indices, (source[index * step], index), k.index(0), count)
        for done in k.range(1, count):
            last = count - done
            item = values[last], indices[last]
            values[last], indices[last] = values[0], indices[0]
            sink(values, indices, item, k.index(0), last)
