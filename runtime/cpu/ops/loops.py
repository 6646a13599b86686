"""Loop and Scan, where the number of trips is known beforehand and every trip has the same shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir import Graph, TensorType, Value
from graphopt.runtime.cpu.codegen import I64
from graphopt.runtime.cpu.ops.copy import copy
from graphopt.runtime.cpu.planners import planner
from graphopt.runtime.cpu.repetition import Repetition
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Ints, View, require
from graphopt.runtime.kernels.support import normalize_axis


@planner("Loop")
def loop(tape: Tape, limit: View, condition: View | None = None, *initial: View, body: Graph) -> list[View]:
    require(limit is not None and (condition is None or tape.read(condition).item()))
    trips = tape.read(limit).item()
    repetition = Repetition(tape, trips, initial)
    number_shape, condition_shape = map(_scalar_shape, body.inputs[:2])
    number = repetition.row(View.of(np.arange(trips, dtype=I64).reshape(trips, *number_shape)))
    going, *results = tape.inline(body, [number, View.of(np.ones(condition_shape, bool)), *repetition.states])
    require(going.is_known and going.numpy().item())
    stacks = [_stacked(tape, repetition, trips, row) for row in results[len(initial) :]]
    repetition.finish(results[: len(initial)])
    return [*repetition.states, *stacks]


@planner("Scan", since=9)
def scan(
    tape: Tape,
    *inputs: View,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[View]:
    count = len(inputs) - num_scan_inputs
    sources = []
    for x, axis, backwards in _with_settings(inputs[count:], scan_input_axes, scan_input_directions):
        axis = normalize_axis(axis, x.rank)
        sources.append(_in_direction(x.transposed((axis, *range(axis), *range(axis + 1, x.rank))), backwards))
    trips = sources[0].shape[0]
    repetition = Repetition(tape, trips, inputs[:count])
    results = tape.inline(body, [*repetition.states, *map(repetition.row, sources)])
    stacks = []
    for row, axis, backwards in _with_settings(results[count:], scan_output_axes, scan_output_directions):
        stack, axis = _stacked(tape, repetition, trips, row, backwards), normalize_axis(axis, row.rank + 1)
        stacks.append(stack.transposed((*range(1, axis + 1), 0, *range(axis + 1, stack.rank))))
    repetition.finish(results[:count])
    return [*repetition.states, *stacks]


def _in_direction(x: View, backwards: int) -> View:
    return x.sliced(0, x.shape[0] - 1, x.shape[0], -1) if backwards else x


def _stacked(tape: Tape, repetition: Repetition, trips: int, row: View, backwards: int = 0) -> View:
    stack = tape.empty((trips, *row.shape), row.dtype)
    copy(tape, row, repetition.row(_in_direction(stack, backwards)))
    return stack


def _with_settings(views: Sequence[View], axes: Ints, directions: Ints) -> list[tuple[View, int, int]]:
    defaults = (0,) * len(views)
    return list(zip(views, axes or defaults, directions or defaults, strict=True))


def _scalar_shape(value: Value) -> Ints:
    """Some exporters declare the trip number and the condition as vectors of one, and rely on getting that."""
    return (1,) if isinstance(value.declared, TensorType) and len(value.declared.shape or ()) == 1 else ()
