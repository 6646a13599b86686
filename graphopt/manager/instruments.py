"""Hooks around each pass and each rewrite."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphopt.ir import Model, Node, Value
from graphopt.manager.base import Pass
from graphopt.manager.report import PassRecord


@dataclass(frozen=True, slots=True)
class Rewrite:
    """A rewrite that is about to be made. The graph is still as it was."""

    rule: str
    root: Node
    matched: Sequence[Node] = ()
    added: Sequence[Node] = ()
    constants: Sequence[tuple[Node, Value, Value]] = ()
    """Each node that stays and gets another constant, with the old one and the new one."""
    requested: bool = False
    """Whether the user named the rule or its group, so that it does not only run as part of the default pipeline."""

    def formed(self, *ops: str) -> list[Node]:
        """The added nodes of these operators, except those that only replace a node of the same operator."""
        formed = []
        for new in self.added:
            if new.op in ops and new.op not in [old.op for old in self.matched]:
                formed.append(new)
        return formed


class Instrument:
    """Hooks that observe a run. Override those that you need. They are called for passes, not for pipelines."""

    def before_pass(self, current: Pass, model: Model) -> None:
        pass

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        pass

    def on_failure(self, current: Pass, model: Model, error: Exception) -> None:
        pass

    def on_progress(self, done: int, total: int) -> None:
        """Called now and then from within a long pass."""

    def allows(self, rewrite: Rewrite) -> bool:
        """Called before each rewrite of a rule. Returning False cancels the rewrite."""
        return True


class CheckStructure(Instrument):
    """Runs the structural check after each pass that edited the graph, so that a failure names the pass at fault."""

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        if record.edits:
            model.check()


class DumpModels(Instrument):
    """Writes the model's text form into a folder: at the start, and after each pass that edited it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._written = 0

    def before_pass(self, current: Pass, model: Model) -> None:
        if not self._written:
            self._write("input", model)

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        if record.edits:
            self._write(current.name, model)

    def _write(self, name: str, model: Model) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"\W", "_", name)
        (self.folder / f"{self._written:03}_{stem}.txt").write_text(f"{model}\n", "utf-8")
        self._written += 1
