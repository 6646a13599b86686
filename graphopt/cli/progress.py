"""A progress bar for long work in a terminal."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Self

from graphopt.cli.terminal import console
from graphopt.ir import Model
from graphopt.manager import Instrument, Pass

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 0.5


class ProgressBar(Instrument):
    """Appears on standard error once the work has taken a while, and leaves no trace."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._step = ""
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def step(self, description: str) -> None:
        self._step = description
        self.on_progress(0, 0)

    def before_pass(self, current: Pass, model: Model) -> None:
        self.step(current.name)

    def on_progress(self, done: int, total: int) -> None:
        if self._bar is None:
            if not sys.stderr.isatty() or time.monotonic() - self._start < _PATIENCE_SECONDS:
                return
            from rich.progress import BarColumn, Progress, TextColumn

            label = TextColumn("{task.description}", markup=False)
            self._bar = Progress(label, BarColumn(), console=console(stderr=True), transient=True)
            self._bar.add_task("")
            self._bar.start()
        task = self._bar.tasks[0]
        task.description, task.completed, task.total = self._step, done, total or None
