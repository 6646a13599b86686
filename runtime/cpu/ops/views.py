"""Operators that move no element, and so cost nothing in a replay."""

from __future__ import annotations

import itertools
import math

from graphopt.ir import Graph
from graphopt.ir.axes import normalize_axes, normalize_axis
from graphopt.runtime.cpu.codegen import I64
from graphopt.runtime.cpu.ops.copy import reshaped
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import ceil_div, least, most
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, broadcast_shapes, require
from graphopt.runtime.strides import Ints

planner = Planners()

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
_FAR = 1 << 48
"""Beyond every axis, and yet safe to compute with."""


@planner("Identity")
def identity(tape: Tape, x: View) -> View:
    return x


@planner("Shape")
def shape_of(tape: Tape, x: View, *, start: int = 0, end: int | None = None) -> View:
    sizes = x.shape[start:end]
    return View.of_numbers(sizes, (len(sizes),), I64)


@planner("Size")
def size_of(tape: Tape, x: View) -> View:
    return View.of_numbers([x.size], (), I64)


@planner("Reshape")
def reshape(tape: Tape, x: View, shape_input: View | None = None, *, shape: Ints = (), allowzero: int = 0) -> View:
    return reshaped(tape, x, resolved_shape(x, tape.sizes(shape if shape_input is None else shape_input), allowzero))


def resolved_shape(x: View, sizes: list[int], allowzero: int) -> Ints:
    """What Reshape makes of its zeros and its -1."""
    require(all(size >= -1 for size in sizes) and (allowzero or 0 not in sizes[x.rank :]))
    sizes = [size if allowzero or size else x.shape[axis] for axis, size in enumerate(sizes)]
    given = [size for size in sizes if size >= 0]
    if len(given) < len(sizes):
        require(len(given) == len(sizes) - 1 and 0 not in given)
        sizes = [size if size >= 0 else x.size // math.prod(given) for size in sizes]
    require(math.prod(sizes) == x.size)
    return tuple(sizes)


@planner("Flatten")
def flatten(tape: Tape, x: View, *, axis: int = 1) -> View:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return reshaped(tape, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@planner("Squeeze")
def squeeze(tape: Tape, x: View, axes_input: View | None = None, *, axes: Ints = ()) -> View:
    listed = {normalize_axis(axis, x.rank) for axis in tape.integers(axes if axes_input is None else axes_input)}
    require(all(x.shape[axis] == 1 for axis in listed))
    return x.transposed([axis for axis, size in enumerate(x.shape) if (axis not in listed if listed else size != 1)])


@planner("Unsqueeze")
def unsqueeze(tape: Tape, x: View, axes_input: View | None = None, *, axes: Ints = ()) -> View:
    listed, sizes = tape.integers(axes if axes_input is None else axes_input), list(x.shape)
    for axis in sorted(normalize_axes(listed, x.rank + len(listed))):
        sizes.insert(axis, 1)
    return reshaped(tape, x, sizes)


@planner("Expand")
def expand(tape: Tape, x: View, shape: View) -> View:
    sizes = tuple(tape.sizes(shape))
    require(all(size >= 0 for size in sizes))
    return x.broadcast(broadcast_shapes(x.shape, sizes))


@planner("Transpose")
def transpose(tape: Tape, x: View, *, perm: Ints | None = None) -> View:
    axes = normalize_axes(perm, x.rank) if perm else range(x.rank)[::-1]
    require(sorted(axes) == list(range(x.rank)))
    return x.transposed(axes)


@planner("Split")
def split(
    tape: Tape,
    x: View,
    split_input: View | None = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
    wanted: tuple[bool, ...],
) -> list[View]:
    axis = normalize_axis(axis, x.rank)
    size, lengths = x.shape[axis], tape.sizes(split if split_input is None else split_input)
    if not lengths and num_outputs:
        require(num_outputs == len(wanted))
        chunk = ceil_div(size, num_outputs)
        lengths = [chunk] * (num_outputs - 1) + [size - chunk * (num_outputs - 1)]
    lengths = lengths or [size // len(wanted)] * len(wanted)
    require(len(lengths) == len(wanted) and all(length >= 0 for length in lengths) and sum(lengths) == size)
    return [x.sliced(axis, *part) for part in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)]


@planner("Slice", since=10)
def strided_slice(
    tape: Tape, x: View, starts: View, ends: View, axes: View | None = None, steps: View | None = None
) -> View:
    return _sliced(x, tape.sizes(starts), tape.sizes(ends), tape.integers(axes), tape.integers(steps))


@planner("Slice")
def slice_by_attributes(tape: Tape, x: View, *, starts: Ints, ends: Ints, axes: Ints = ()) -> View:
    return _sliced(x, list(starts), list(ends), list(axes), [])


def _sliced(x: View, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> View:
    listed = normalize_axes(axes or range(len(starts)), x.rank)
    for axis, start, end, step in zip(listed, starts, ends, steps or [1] * len(starts), strict=True):
        require(step)
        size, step = x.shape[axis], min(max(step, -_FAR), _FAR)
        if step > 0:
            first = _position(start, size, 0, size)
            distance = _position(end, size, 0, size) - first
        else:
            first = _position(start, size, 0, size - 1)
            distance = first - (-1 if end in _OPEN_ENDS else _position(end, size, -1, size - 1))
        x = x.sliced(axis, first, most(ceil_div(distance, abs(step)), 0), step)
    return x


def _position(index: int, size: int, lowest: int, highest: int) -> int:
    index = most(least(index, _FAR), -_FAR)
    return least(most(index + size if index < 0 else index, lowest), highest)


@planner("If")
def branch(tape: Tape, condition: View, *, then_branch: Graph, else_branch: Graph) -> list[View]:
    return tape.inline(then_branch if tape.read(condition).item() else else_branch, ())
