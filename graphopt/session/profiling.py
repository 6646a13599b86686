"""Timings of runs, and their form as a Chrome trace."""

from __future__ import annotations

import json
import os
import threading
import time
from typing import Any, NamedTuple

from graphopt.io import atomic_write
from graphopt.runtime.executor import Stopwatch
from graphopt.runtime.executor.monitors import Timing

MAX_EVENTS = 1_000_000
"""Later runs go unrecorded, so that a server with profiling left on does not fill its memory."""


class TimedRun(NamedTuple):
    thread: int
    start: int
    duration: int
    steps: list[Timing]


class Profile:
    """The runs of one session, from any number of threads. Times are in nanoseconds."""

    def __init__(self) -> None:
        self.runs: list[TimedRun] = []
        self.started_at = time.time_ns()
        self._origin = time.perf_counter_ns()
        self._events = 0

    def add(self, start: int, stopwatch: Stopwatch) -> None:
        """Record a run that has just ended."""
        if self._events < MAX_EVENTS:
            self._events += 1 + len(stopwatch.timings)
            duration = time.perf_counter_ns() - start
            self.runs.append(TimedRun(threading.get_native_id(), start, duration, stopwatch.timings))

    def by_operator(self) -> list[tuple[str, int, int]]:
        """Each operator with its steps and its time over all runs, slowest first. A Loop's time omits its body's."""
        totals: dict[str, tuple[int, int]] = {}
        for run in self.runs:
            for step in run.steps:
                count, spent = totals.get(step.node.op_type, (0, 0))
                totals[step.node.op_type] = count + 1, spent + step.own
        return sorted(((op, *total) for op, total in totals.items()), key=lambda row: -row[2])

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for chrome://tracing or Perfetto, with the event names that onnxruntime uses."""
        events = []
        for run in list(self.runs):
            events.append(self._event("Session", "model_run", run, run, {}))
            for step in run.steps:
                node = step.node
                name = node.name or next((value.name for value in node.outputs if value.name), node.op_type)
                details = {"op_name": node.op_type, "provider": node.provider or "CPUExecutionProvider"}
                events.append(self._event("Node", f"{name}_kernel_time", run, step, details))
        with atomic_write(path) as file:
            file.write(json.dumps(events).encode())

    def _event(self, kind: str, name: str, run: TimedRun, span: TimedRun | Timing, details: Any) -> dict[str, Any]:
        when = {"ts": (span.start - self._origin) / 1000, "dur": span.duration / 1000}
        return {"cat": kind, "name": name, "ph": "X", "pid": os.getpid(), "tid": run.thread, **when, "args": details}
