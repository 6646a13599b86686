"""Monitors: hooks that observe a run, and can stop it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from graphopt.ir import Node, Value
from graphopt.runtime.executor.errors import RunStopped


class Monitor:
    """Is notified of each step of one run, at every depth. It stops the run by raising RunStopped."""

    needs_values = True
    """If no monitor does, a provider may keep its own way of running. It then tells only of the nodes that cost it
    any work, and passes no values."""

    def enter(self) -> None:
        """A graph starts: the main one, a branch, a function or one iteration of a loop."""

    def before(self, node: Node) -> None:
        pass

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        pass


Monitors: TypeAlias = Sequence[Monitor]


class ValueRecorder(Monitor):
    """Keeps every value that is computed, in order. Of a value in a loop, it keeps the last iteration's."""

    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.values.update(pair for pair in zip(node.outputs, outputs, strict=True) if not pair[0].omitted)


class Timing(NamedTuple):
    """One step, in nanoseconds of `time.perf_counter_ns`. `own` leaves out the steps of its bodies."""

    node: Node
    start: int
    duration: int
    own: int


class Stopwatch(Monitor):
    """Times every step."""

    needs_values = False

    def __init__(self) -> None:
        self.timings: list[Timing] = []
        self._starts: list[int] = []
        self._nested = [0]

    def before(self, node: Node) -> None:
        self._nested.append(0)
        self._starts.append(time.perf_counter_ns())

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        end = time.perf_counter_ns()
        start = self._starts.pop()
        self.timings.append(Timing(node, start, end - start, end - start - self._nested.pop()))
        self._nested[-1] += end - start


class WorkLimit(Monitor):
    """Stops a run after so many steps and loop iterations, or once it has computed so many elements in all."""

    def __init__(self, steps: int, elements: float = float("inf")) -> None:
        self._steps = steps
        self._elements = elements

    def enter(self) -> None:
        self._spend(0)

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._spend(sum(len(value) if isinstance(value, list) else getattr(value, "size", 0) for value in outputs))

    def _spend(self, elements: int) -> None:
        self._steps -= 1
        self._elements -= elements
        if self._steps < 0 or self._elements < 0:
            raise RunStopped("the run reached its limit of work")
