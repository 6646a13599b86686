"""Which branches of its own code a pass takes."""

from __future__ import annotations

import sys
from collections.abc import Collection
from types import FrameType
from typing import Any, TypeAlias

from graphopt.ir import Model
from graphopt.manager import Instrument, Pass
from graphopt.manager.report import PassRecord
from graphopt.testing.generation.vocabulary import package_of

Arc: TypeAlias = tuple[str, int, int]
"""A module, a line of it, and the line that ran next. Or the negated first line of a function, and an instruction."""


class Coverage(Instrument):
    """Sees nothing while a debugger or another coverage tool traces, since a thread has only one tracer."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._is_traced: dict[str, bool] = {}
        self._arcs: set[Arc] = set()
        self._depth = 0
        self.is_fine = False
        """Whether to follow each instruction, and so each part of a condition. That is several times slower."""

    def take(self) -> set[Arc]:
        """The arcs since the last call."""
        self._stop()
        arcs, self._arcs = self._arcs, set()
        return arcs

    def before_pass(self, current: Pass, model: Model) -> None:
        self._depth += 1
        if sys.gettrace() is None:
            sys.settrace(self._on_call)

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        self._depth -= 1
        if self._depth <= 0:
            self._stop()

    def on_failure(self, current: Pass, model: Model, error: Exception) -> None:
        self._stop()

    def _stop(self) -> None:
        self._depth = 0
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        module = frame.f_globals.get("__name__", "")
        if (is_traced := self._is_traced.get(module)) is None:
            is_traced = self._is_traced[module] = package_of(module or "") in self._packages
        if not is_traced:
            return None
        previous, arcs, frame.f_trace_opcodes = frame.f_lineno, self._arcs, self.is_fine

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            if event == "line":
                arcs.add((module, previous, previous := frame.f_lineno))
            elif event == "opcode":
                arcs.add((module, -frame.f_code.co_firstlineno, frame.f_lasti))
            return on_line

        return on_line
