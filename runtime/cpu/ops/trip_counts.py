"""Computes the trip count of a Loop whose condition compares counters with bounds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from graphopt.ir import DType, Graph, Node, Value
from graphopt.runtime.cpu.codegen import BOOL, ElementType
from graphopt.runtime.cpu.ops.size_arithmetic import fits, whole_numbers, whole_type
from graphopt.runtime.cpu.sizes import ceil_div, least, most
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, View, require
from graphopt.runtime.executor.constants import stored

_UNCHANGING = ("Identity", "Reshape", "Squeeze", "Unsqueeze")
_ORDERS = {"Less": (1, 0), "LessOrEqual": (1, 1), "Greater": (-1, 0), "GreaterOrEqual": (-1, 1)}
"""Each holds where `sign * (a - b) < slack`."""

_MAX_VISITS = 256


class _Counter(NamedTuple):
    """`start + step * trip`."""

    start: int
    step: int


def count_trips(tape: Tape, body: Graph, initial: Sequence[View], limit: int | None) -> int:
    """For a loop whose first condition holds. Planning its body then checks each node that this relies on."""
    analysis = _Analysis(tape, body, initial)
    last = analysis.first_failure(body.outputs[0])
    ends = [end for end in (limit, None if last is None else last + 1) if end is not None]
    require(ends)
    trips = least(*ends)
    for (start, step), dtype in analysis.counters:
        require(fits(start, dtype) and fits(start + step * (trips - 1), dtype))
    return trips


class _Analysis:
    def __init__(self, tape: Tape, body: Graph, initial: Sequence[View]) -> None:
        self._tape, self._body = tape, body
        self._carried = dict(zip(body.inputs[2:], zip(initial, body.outputs[1:], strict=False), strict=True))
        self._visits = 0
        self.counters: list[tuple[_Counter, ElementType]] = []
        """Each must stay exact in its type."""

    def first_failure(self, condition: Value, negated: bool = False) -> int | None:
        """The first iteration in which the condition is false. None if there is none."""
        if condition is self._body.inputs[1]:
            return 0 if negated else None
        if (node := self._producer(condition)) is None:
            return None if bool(self._invariant(condition)) != negated else 0
        if node.op in _UNCHANGING or node.op == "Not":
            return self.first_failure(node.operands[0], negated != (node.op == "Not"))
        if node.op == ("Or" if negated else "And"):
            ends = [end for end in (self.first_failure(part, negated) for part in node.operands) if end is not None]
            return functools.reduce(least, ends) if ends else None
        require(node.op in _ORDERS)
        (sign, slack), (a, b) = _ORDERS[node.op], map(self._counter, node.operands)
        if negated:
            sign, slack = -sign, 1 - slack
        room, step = slack - sign * (a.start - b.start), sign * (a.step - b.step)
        if step > 0:
            return most(ceil_div(room, step), 0)
        return None if room > 0 else 0

    def _counter(self, value: Value) -> _Counter:
        if value is self._body.inputs[0]:
            return _Counter(0, 1)
        if value in self._carried:
            start, result = self._carried[value]
            require(start.size == 1 and start.dtype.kind == "i")
            counter = _Counter(whole_numbers(self._tape, start)[0], self._increment(result, value))
        elif (node := self._producer(value)) is None:
            return _Counter(self._invariant(value), 0)
        elif node.op in _UNCHANGING or node.op == "Cast":
            counter = self._counter(node.operands[0])
        elif node.op in ("Add", "Sub"):
            (a, b), sign = map(self._counter, node.operands), 1 if node.op == "Add" else -1
            counter = _Counter(a.start + sign * b.start, a.step + sign * b.step)
        else:
            raise Decline
        dtype = whole_type(self._type_of(value))
        require(dtype != BOOL)
        self.counters.append((counter, dtype))
        return counter

    def _type_of(self, value: Value) -> int:
        """By the views that the run brings, since a declared type proves nothing."""
        if value in self._carried:
            return DType.of(self._carried[value][0].dtype)
        if value is self._body.inputs[0]:
            return DType.INT64
        if (node := self._producer(value)) is None:
            return DType.of(self._tape.view_of(value).dtype)
        to: int = node.get("to") if node.op == "Cast" else self._type_of(node.operands[0])
        return to

    def _increment(self, result: Value, counter: Value) -> int:
        """What an iteration adds to a carried value."""
        if result is counter:
            return 0
        node = self._producer(result)
        if node is not None and node.op in _UNCHANGING:
            return self._increment(node.operands[0], counter)
        if node is None or node.op not in ("Add", "Sub"):
            raise Decline
        a, b = node.operands
        if node.op == "Add" and self._is_outside(a):
            a, b = b, a
        return self._increment(a, counter) + self._invariant(b) * (1 if node.op == "Add" else -1)

    def _producer(self, value: Value) -> Node | None:
        """The node of the body that computes it in each iteration."""
        self._visits += 1
        require(self._visits < _MAX_VISITS)
        return None if self._is_outside(value) else value.producer

    def _is_outside(self, value: Value) -> bool:
        return value.graph is not self._body or stored(value) is not None

    def _invariant(self, value: Value) -> int:
        require(self._is_outside(value))
        view = self._tape.view_of(value)
        require(view.size == 1)
        return whole_numbers(self._tape, view)[0]
