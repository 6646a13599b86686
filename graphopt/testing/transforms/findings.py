"""Failures of a tool, grouped by their likely cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphopt.errors import abridged, counted
from graphopt.ir import Model
from graphopt.testing.case import Case
from graphopt.testing.equivalence import NotEquivalent
from graphopt.testing.transforms.changes import OperatorChange
from graphopt.testing.transforms.examination import ToolOutcome


@dataclass
class Finding:
    """One way in which a tool fails, with the smallest case that was found for it."""

    fault: str
    """What the tool does, such as `raises` or `changes the results`."""
    detail: str
    case: Case
    result: Model | None = None
    """What the tool made of the case, if that is a model."""
    count: int = 1
    """How many cases failed like this one."""
    signature: str = field(default="", repr=False)
    output: str = field(default="", repr=False)
    waivers: list[str] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, case: Case, outcome: ToolOutcome) -> Finding:
        return cls(outcome.fault, outcome.detail, case, outcome.result, 1, outcome.signature, outcome.output)

    @property
    def operators(self) -> list[str]:
        """Those of the case, in order."""
        return [node.op for node in self.case.model.graph.walk() if node.op != "Constant"]

    @property
    def headline(self) -> str:
        return f"{self.fault}, on {abridged(self.operators, 6) or 'a model of no operator'}: {self.detail}"

    def explains(self, other: Finding) -> bool:
        """Whether the other, which may be larger, is likely the same: by its message, or else by its operators."""
        if (self.fault, self.signature) != (other.fault, other.signature):
            return False
        if self.signature:
            return True
        mine, theirs = (OperatorChange.between(each.case.model, each.result) for each in (self, other))
        return _forms(self.case.model) <= _forms(other.case.model) and mine.removed <= theirs.removed

    def __str__(self) -> str:
        lines = [f"It {self.headline}"]
        if self.waivers:
            lines.append(f"If this does not matter to you, waive it with {' or '.join(self.waivers)}")
        lines += ["", self.case.as_code() if self.case.is_small else repr(self.case)]
        if self.result is not None:
            lines += ["", "It became:", str(self.result)]
        return "\n".join(lines)


def _forms(model: Model) -> Counter[tuple[str, frozenset[str]]]:
    """Versions of an operator that take other attributes count apart, since a tool has other code for them."""
    nodes = (node for node in model.graph.walk() if node.op != "Constant")
    return Counter((node.op, frozenset(node.schema.attributes if node.schema else ())) for node in nodes)


class Findings:
    """In the order in which they were first seen."""

    def __init__(self) -> None:
        self._items: list[Finding] = []

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def explaining(self, finding: Finding) -> Finding | None:
        return next((known for known in self._items if known.explains(finding)), None)

    def add(self, finding: Finding) -> bool:
        """Whether it is new. If not, it adds to the count of the one that explains it."""
        if known := self.explaining(finding):
            known.count += finding.count
        else:
            self._items.append(finding)
        return known is None


class TransformFailed(NotEquivalent):
    """`check_transform` has `findings`. The `case` and the `result` are those of the first."""

    def __init__(self, name: str, findings: Iterable[Finding], cases: int) -> None:
        self.findings = list(findings)
        first = self.findings[0]
        lines = [f"{name} fails in {counted(len(self.findings), 'way')}, on {counted(cases, 'model')} tried."]
        if len(self.findings) == 1:
            lines.append(str(first))
        else:
            lines += (f"{index}. ({item.count}x) {item.headline}" for index, item in enumerate(self.findings, 1))
            lines += (f"\n{index}. {item}" for index, item in enumerate(self.findings, 1))
        super().__init__("\n".join(lines), first.case, first.result)
