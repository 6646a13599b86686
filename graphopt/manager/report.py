"""The report of a run of passes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphopt.ir import upward

if TYPE_CHECKING:
    from graphopt.testing import Validation


@dataclass
class PassRecord:
    """One run of one pass. `path` names the pipelines around it."""

    name: str
    path: tuple[str, ...]
    nodes_before: int
    nodes_after: int = 0
    edits: int = 0
    seconds: float = 0.0
    hits: Counter[str] = field(default_factory=Counter)
    """How often each rule fired."""


@dataclass(frozen=True)
class Illegal:
    """A node that the target does not support, with the reason."""

    node: str
    reason: str


@dataclass
class Report:
    passes: list[PassRecord] = field(default_factory=list)
    """In the order they ran. Pipelines themselves have no record."""
    hints: list[str] = field(default_factory=list)
    """Advice for the user, such as an option that would save more."""
    illegal: list[Illegal] = field(default_factory=list)
    """What stays illegal on the target, if that was allowed."""
    validation: Validation | None = None
    """What is known of each rewrite, if the run was validated."""

    @property
    def changed(self) -> bool:
        return any(record.edits for record in self.passes)

    @property
    def seconds(self) -> float:
        return sum(record.seconds for record in self.passes)

    @property
    def hits(self) -> Counter[str]:
        """How often each rule fired, over all passes."""
        return sum((record.hits for record in self.passes), Counter())

    def _repr_html_(self) -> str:
        return str(upward.call("graphopt.reporting.notebook:report_html", self))

    def __str__(self) -> str:
        width = max((len(record.name) for record in self.passes), default=0)
        lines = []
        for record in self.passes:
            nodes = f"{record.nodes_before} -> {record.nodes_after} nodes"
            effect = f"{nodes}, {record.edits} edits" if record.edits else "no change"
            lines.append(f"{record.name:{width}}  {1000 * record.seconds:8.1f} ms  {effect}")
            lines += [f"  {count:6} x {rule}" for rule, count in record.hits.most_common()]
        return "\n".join(lines)
