"""Loop and Scan, where the trip count is known beforehand and every iteration has the same shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir import Graph, TensorType, Value
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import I64
from graphopt.runtime.cpu.ops.copy import copy
from graphopt.runtime.cpu.ops.ranges import counted
from graphopt.runtime.cpu.ops.trip_counts import count_trips
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.recorded_loop import RecordedLoop
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import Ints

planner = Planners()


@planner("Loop")
def loop(
    tape: Tape, limit: View | None = None, condition: View | None = None, *initial: View, body: Graph
) -> list[View]:
    require(all(view is None or view.size == 1 for view in (limit, condition)) and None not in initial)
    require(condition is None or tape.read(condition).item())
    trips = count_trips(tape, body, initial, None if limit is None else tape.sizes(limit)[0])
    repetition = RecordedLoop(tape, trips, initial)
    number_shape, condition_shape = map(_scalar_shape, body.inputs[:2])
    number = counted(tape, repetition.trip, 1, I64).reshaped(number_shape) if body.inputs[0].users else None
    _, *results = tape.inline(body, [number, View.of(np.ones(condition_shape, bool)), *repetition.states])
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
    repetition = RecordedLoop(tape, trips, inputs[:count])
    results = tape.inline(body, [*repetition.states, *map(repetition.row, sources)])
    stacks = []
    for row, axis, backwards in _with_settings(results[count:], scan_output_axes, scan_output_directions):
        stack, axis = _stacked(tape, repetition, trips, row, backwards), normalize_axis(axis, row.rank + 1)
        stacks.append(stack.transposed((*range(1, axis + 1), 0, *range(axis + 1, stack.rank))))
    repetition.finish(results[:count])
    return [*repetition.states, *stacks]


def _in_direction(x: View, backwards: int) -> View:
    return x.sliced(0, x.shape[0] - 1, x.shape[0], -1) if backwards else x


def _stacked(tape: Tape, repetition: RecordedLoop, trips: int, row: View, backwards: int = 0) -> View:
    stack = tape.empty((trips, *row.shape), row.dtype)
    copy(tape, row, repetition.row(_in_direction(stack, backwards)))
    return stack


def _with_settings(views: Sequence[View], axes: Ints, directions: Ints) -> list[tuple[View, int, int]]:
    defaults = (0,) * len(views)
    return list(zip(views, axes or defaults, directions or defaults, strict=True))


def _scalar_shape(value: Value) -> Ints:
    """Some exporters declare the iteration number and the condition as vectors of one, and rely on getting that."""
    return (1,) if isinstance(value.declared, TensorType) and len(value.declared.shape or ()) == 1 else ()
