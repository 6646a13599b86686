"""Recipes for If, Loop and Scan, whose bodies capture outer values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphopt.ir import DType, Graph, Value
from graphopt.ops.call import Call
from graphopt.ops.samplers.base import Operand, Reject, maybe, some_axis

if TYPE_CHECKING:
    from graphopt.testing.generation.builder import ModelGenerator

_MAX_DEPTH = 2
_BODY_OPERATORS = (
    *("Add", "Mul", "Sub", "Neg", "Abs", "Relu", "Identity", "Max", "Where", "Tanh", "Not", "Or", "Cast", "Shape"),
    *("Transpose", "Reshape", "Concat", "Slice", "Gather", "Expand", "MatMul", "If", "Loop"),
)


def draw_if(b: ModelGenerator, op: str, x: Value) -> Call:
    _require_room(b.graph)
    condition, count = _condition(b, x), b.rng.choice((1, 1, 2))
    branches = {}
    for name in ("then_branch", "else_branch"):
        with b.body() as branches[name]:
            b.set_outputs([_derived(b, x, same_shape=b.opset < 11) for _ in range(count)])
    return Call(condition, outputs=count, **branches)


def draw_loop(b: ModelGenerator, op: str, x: Value) -> Call:
    _require_room(b.graph)
    trips = _size(b, x) if b.chance(0.3) else b.constant(np.array(b.rng.choice((0, 1, 2, 2, 3)), np.int64))
    start, going = b.constant(np.array(0, np.int64)), b.constant(np.array(True))
    with b.body() as body:
        counter, condition, state = b.body_input(start), b.body_input(going), b.body_input(x)
        if b.chance(0.25):
            condition = b.add("Less", counter, np.array(b.rng.randint(0, 2), np.int64))
        if b.chance(0.3):
            state = b.add("Add", state, _by_trip(b, counter, state))
        state = _derived(b, state, same_shape=b.chance(0.8)) if b.chance(0.85) else state
        scanned = [_derived(b, x, same_shape=True)] if b.chance(0.4) else []
        b.set_outputs([condition, state, *scanned])
    keeps_going = going if condition is not body.inputs[1] else maybe(b, going, 0.7)
    return Call(trips, keeps_going, x, body=body, outputs=1 + len(scanned))


def draw_scan(b: ModelGenerator, op: str, x: Value) -> Call:
    _require_room(b.graph)
    first = b.add("Gather", x, np.array(0, np.int64))
    with b.body() as body:
        state, row = b.body_input(first), b.body_input(first)
        state = b.add("Max" if b.chance(0.3) else "Add", state, row) if b.chance(0.7) else state
        scanned = [_derived(b, row, same_shape=True)] if b.chance(0.7) else []
        b.set_outputs([_derived(b, state, same_shape=True), *scanned])
    backwards = maybe(b, [1], 0.3)
    return Call(first, x, body=body, num_scan_inputs=1, scan_input_directions=backwards, outputs=1 + len(scanned))


def _by_trip(b: ModelGenerator, counter: Value, like: Value) -> Value:
    """The iteration's number in another type. Now and then only a nested body reads it."""
    if b.chance(0.6):
        return b.add("Cast", counter, to=int(b.dtype(like)))
    branches = {}
    for name in ("then_branch", "else_branch"):
        with b.body() as branches[name]:
            b.set_outputs([b.add("Cast", b.add("Neg", counter) if b.chance(0.5) else counter, to=int(b.dtype(like)))])
    return b.add("If", b.input(DType.BOOL, []), outputs=1, **branches)


def _condition(b: ModelGenerator, x: Value) -> Operand:
    roll = b.rng.random()
    if roll < 0.25:
        return np.array(b.chance(0.5))
    if roll < 0.6:
        return b.add(b.rng.choice(("Equal", "Greater", "Less")), _size(b, x), np.array(b.rng.randint(0, 3), np.int64))
    return b.pick(lambda value: b.dtype(value) is DType.BOOL and not b.rank(value)) or b.input(DType.BOOL, [])


def _size(b: ModelGenerator, x: Value) -> Value:
    return b.add("Gather", b.add("Shape", x), np.array(some_axis(b, b.rank(x)), np.int64))


def _derived(b: ModelGenerator, x: Value, *, same_shape: bool) -> Value:
    """A value of the type and rank of `x`, some nodes downstream of it."""
    result = x
    for _ in range(b.rng.randint(0, 3)):
        found = b.grow(_BODY_OPERATORS, result)
        alike = found and b.dtype(found) is b.dtype(x) and b.rank(found) == b.rank(x)
        if found and alike and (not same_shape or b.shape(found) == b.shape(x)):
            result = found
    return result


def _require_room(graph: Graph | None) -> None:
    for _ in range(_MAX_DEPTH):
        graph = graph and graph.parent
    if graph is not None:
        raise Reject
