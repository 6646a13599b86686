"""Operators that move no element, and so cost nothing in a replay."""

from __future__ import annotations

import itertools
from typing import Any

from graphopt.ir import Graph
from graphopt.ir.axes import normalize_axes, normalize_axis
from graphopt.runtime.cpu.ops.copy import reshaped
from graphopt.runtime.cpu.planners import planner
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import Ints

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def _on_phantom(tape: Tape, x: View, *parameters: View | None) -> Any:
    """What the NumPy kernel makes of an array of this shape. So each operator's rules are written down only once."""
    return tape.step(x.phantom(), *[None if view is None else tape.read(view) for view in parameters])


@planner("Identity")
def identity(tape: Tape, x: View) -> View:
    return x


@planner("Shape", "Size")
def measure(tape: Tape, x: View) -> View:
    return View.of(_on_phantom(tape, x))


@planner("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(tape: Tape, x: View, *parameters: View | None) -> View:
    return reshaped(tape, x, _on_phantom(tape, x, *parameters).shape)


@planner("Expand")
def expand(tape: Tape, x: View, shape: View) -> View:
    return x.broadcast(_on_phantom(tape, x, shape).shape)


@planner("Transpose")
def transpose(tape: Tape, x: View, *, perm: Ints | None = None) -> View:
    axes = normalize_axes(perm, x.rank) if perm else range(x.rank)[::-1]
    require(sorted(axes) == list(range(x.rank)))
    return x.transposed(axes)


@planner("Split")
def split(tape: Tape, x: View, lengths: View | None = None, *, axis: int = 0) -> list[View]:
    axis = normalize_axis(axis, x.rank)
    sizes = [part.shape[axis] for part in _on_phantom(tape, x, lengths)]
    return [x.sliced(axis, *part) for part in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)]


@planner("Slice", since=10)
def strided_slice(
    tape: Tape, x: View, starts: View, ends: View, axes: View | None = None, steps: View | None = None
) -> View:
    return _sliced(x, *map(tape.integers, (starts, ends, axes, steps)))


@planner("Slice")
def slice_by_attributes(tape: Tape, x: View, *, starts: Ints, ends: Ints, axes: Ints = ()) -> View:
    return _sliced(x, list(starts), list(ends), list(axes), [])


def _sliced(x: View, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> View:
    listed = normalize_axes(axes or range(len(starts)), x.rank)
    for axis, start, end, step in zip(listed, starts, ends, steps or [1] * len(starts), strict=True):
        size = x.shape[axis]
        cut = (
            slice(start, end, step) if step >= 0 else slice(max(start, -size), None if end in _OPEN_ENDS else end, step)
        )
        picked = range(size)[cut]
        x = x.sliced(axis, picked.start, len(picked), step)
    return x


@planner("If")
def branch(tape: Tape, condition: View, *, then_branch: Graph, else_branch: Graph) -> list[View]:
    return tape.inline(then_branch if tape.read(condition).item() else else_branch, ())
