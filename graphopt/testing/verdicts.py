"""The result of comparing two models."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any


class Verdict(enum.StrEnum):
    SAME = "same"
    NO_VERDICT = "no verdict"
    DIFFERENT = "different"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class OutputComparison:
    """The comparison of one output, on the feeds with the largest error."""

    name: str
    verdict: Verdict
    error: float = 0.0
    """The largest absolute difference."""
    relative_error: float = 0.0
    """The largest difference, divided by that element's magnitude plus the median magnitude."""
    sensitivity: float | None = None
    """The relative error that rounding alone gives the first model. Measured only past the tolerance."""
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    reason: str
    """One line that says why."""
    outputs: tuple[OutputComparison, ...] = ()
    feed_sets: int = 0
    """How many sets of feeds both models were compared on."""
    diverges_at: str = ""
    """The first tensor of the same name that differs, and how."""
    culprit: str = ""
    """The rewrite that caused the difference, if the run was bisected."""
    feeds: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """The feeds on which the models differ."""
    judged_by: str = ""
    """What ran the models and why, if it is not the judge that was asked for."""

    def lines(self) -> list[str]:
        found = {self.verdict.value: self.reason, "first divergence": self.diverges_at, "caused by": self.culprit}
        return [f"{label}: {text}" for label, text in (*found.items(), ("judged by", self.judged_by)) if text]

    def __str__(self) -> str:
        return "\n".join(self.lines())
