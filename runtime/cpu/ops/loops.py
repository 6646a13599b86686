"""Loop and Scan, where the number of trips is known beforehand and every trip has the same shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir import Graph, TensorType, Value
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import I64
from graphopt.runtime.cpu.ops.copy import copy
from graphopt.runtime.cpu.planners import planner
from graphopt.runtime.cpu.repetition import Repetition
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, View, require
from graphopt.runtime.strides import Ints

_MAX_SIMULATED = 10_000


@planner("Loop")
def loop(
    tape: Tape, limit: View | None = None, condition: View | None = None, *initial: View, body: Graph
) -> list[View]:
    require(condition is None or tape.read(condition).item())
    trips = _count_trips(tape, body, initial, None if limit is None else tape.read(limit).item())
    repetition = Repetition(tape, trips, initial)
    number_shape, condition_shape = map(_scalar_shape, body.inputs[:2])
    number = repetition.row(View.of(np.arange(trips, dtype=I64).reshape(trips, *number_shape)))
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
    repetition = Repetition(tape, trips, inputs[:count])
    results = tape.inline(body, [*repetition.states, *map(repetition.row, sources)])
    stacks = []
    for row, axis, backwards in _with_settings(results[count:], scan_output_axes, scan_output_directions):
        stack, axis = _stacked(tape, repetition, trips, row, backwards), normalize_axis(axis, row.rank + 1)
        stacks.append(stack.transposed((*range(1, axis + 1), 0, *range(axis + 1, stack.rank))))
    repetition.finish(results[:count])
    return [*repetition.states, *stacks]


def _count_trips(tape: Tape, body: Graph, initial: Sequence[View], limit: int | None) -> int:
    """Run just what the condition depends on, provided that this is a few counters and bounds."""
    carried = dict(zip(body.inputs[2:], zip(initial, body.outputs[1:], strict=False), strict=True))
    needed: set[Value] = set()
    pending = [body.outputs[0]]
    values: dict[Value | None, Any] = {None: None}
    while pending:
        value = pending.pop()
        if value in needed or value in body.inputs[:2]:
            continue
        needed.add(value)
        if value in carried:
            start, result = carried[value]
            require(start.size == 1 and (start.is_known or start.dtype.kind != "f"))
            values[value] = tape.read(start)
            pending.append(result)
        elif value.graph is body and value.producer is not None and value.constant is None:
            pending += value.producer.operands
        else:
            require(tape.view_of(value).size == 1)
            values[value] = tape.read(tape.view_of(value))
    nodes = [node for node in body.nodes if node.op != "Constant" and not needed.isdisjoint(node.outputs)]
    require(all(len(node.outputs) == 1 for node in nodes))
    steps = [tape.pure_step(node) for node in nodes]
    trip, going = body.inputs[:2]
    is_fixed = needed.isdisjoint(carried) and not any(trip in node.inputs for node in nodes)
    values[going] = np.ones(_scalar_shape(going), bool)
    for count in range(1, _MAX_SIMULATED):
        values[trip] = np.full(_scalar_shape(trip), count - 1, I64)
        for node, step in zip(nodes, steps, strict=True):
            (result,) = node.outputs
            values[result] = step(*[values[value] for value in node.inputs])
        if limit is not None and limit <= count:
            return limit
        if not values[body.outputs[0]].item():
            return count
        if is_fixed:
            return limit or 0
        values |= {value: values[result] for value, (_, result) in carried.items() if value in needed}
    raise Decline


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
