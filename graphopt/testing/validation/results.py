"""What validation found."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from graphopt.errors import counted
from graphopt.testing.verdicts import Verdict


class Evidence(enum.StrEnum):
    """What is known of a rewrite, from the strongest to the weakest."""

    IDENTICAL = "identical"
    EVALUATION = "evaluation"
    SOLVER = "solver"
    IDS = "element ids"
    IDS_AT_SOME_SIZES = "element ids at some sizes"
    TESTED = "tested"
    UNCHECKED = "unchecked"
    REFUTED = "refuted"

    @property
    def weakness(self) -> int:
        return list(Evidence).index(self)

    @property
    def is_proof(self) -> bool:
        return self.weakness < Evidence.TESTED.weakness


MEANINGS: Mapping[Evidence, str] = {
    Evidence.IDENTICAL: "proved for all inputs: the same operators on the same operands",
    Evidence.EVALUATION: "proved for all inputs: the result is constant, and was evaluated",
    Evidence.SOLVER: "proved for all values and sizes, by z3",
    Evidence.IDS: "proved for all values at its fixed sizes, by element ids",
    Evidence.IDS_AT_SOME_SIZES: "proved for all values, but only at the sizes tried, by element ids",
    Evidence.TESTED: "tested on data, which is not a proof",
    Evidence.UNCHECKED: "neither proved nor tested",
    Evidence.REFUTED: "refuted",
}

ASSUMPTIONS = "what inference knows of types and sizes, and the reference kernels"


class OutputDifference(enum.Enum):
    VALUES = enum.auto()
    SHAPE = enum.auto()
    ZERO_SIGN = enum.auto()


@dataclass(frozen=True)
class Counterexample:
    """The nodes of a rewrite as two small models, and feeds on which they differ."""

    before: str
    after: str
    inputs: tuple[str, ...]
    """Each feed, with its first elements."""
    difference: OutputDifference = field(repr=False)
    feeds: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """None if they are too large to keep."""


@dataclass(frozen=True)
class ClaimResult:
    evidence: Evidence
    reason: str = ""
    """Why it is unchecked, or what differs."""
    counterexample: Counterexample | None = None


@dataclass(frozen=True)
class Problem:
    """The first rewrite of a rule that was refuted, or that could not be checked."""

    rule: str
    where: str
    reason: str
    counterexample: Counterexample | None = None

    def __str__(self) -> str:
        return f"{self.rule}{f' at {self.where}' if self.where else ''}: {self.reason}"


@dataclass
class Validation:
    """How many rewrites were proved, tested, neither, or refuted."""

    rules: dict[str, Counter[Evidence]] = field(default_factory=dict)
    """The rewrites of each rule or pass, by their evidence."""
    refutations: list[Problem] = field(default_factory=list)
    gaps: list[Problem] = field(default_factory=list)
    """Why rewrites were neither proved nor tested."""
    has_solver: bool = True
    """Whether z3 is installed."""

    @property
    def evidence(self) -> Counter[Evidence]:
        return sum(self.rules.values(), Counter())

    @property
    def rewrites(self) -> int:
        return self.evidence.total()

    @property
    def proved(self) -> int:
        return sum(count for evidence, count in self.evidence.items() if evidence.is_proof)

    @property
    def tested(self) -> int:
        return self.evidence[Evidence.TESTED]

    @property
    def unchecked(self) -> int:
        return self.evidence[Evidence.UNCHECKED]

    @property
    def refuted(self) -> int:
        return self.evidence[Evidence.REFUTED]

    @property
    def verdict(self) -> Verdict:
        return Verdict.DIFFERENT if self.refuted else Verdict.NO_VERDICT if self.unchecked else Verdict.SAME

    def add(self, rule: str, where: str, finding: ClaimResult, count: int = 1) -> None:
        counts = self.rules.setdefault(rule, Counter())
        problems = {Evidence.REFUTED: self.refutations, Evidence.UNCHECKED: self.gaps}.get(finding.evidence)
        if problems is not None and not counts[finding.evidence]:
            problems.append(Problem(rule, where, finding.reason, finding.counterexample))
        counts[finding.evidence] += count

    @property
    def headline(self) -> str:
        refuted = f", {self.refuted:,} refuted" if self.refuted else ""
        counts = f"{self.proved:,} proved, {self.tested:,} tested, {self.unchecked:,} neither{refuted}"
        return f"{counted(self.rewrites, 'rewrite')}: {counts}"

    def lines(self) -> list[str]:
        evidence = self.evidence
        lines = [f"Checked {self.headline}."]
        lines += [f"{evidence[kind]:8,}  {MEANINGS[kind]}" for kind in Evidence if evidence[kind]]
        if self.proved or self.tested:
            lines.append(f"Assumed correct: {ASSUMPTIONS}.")
        if not self.has_solver and (self.tested or evidence[Evidence.IDS_AT_SOME_SIZES]):
            lines.append("With z3, more may be proved: pip install 'graphopt[z3]'.")
        return lines + self.problem_lines()

    def problem_lines(self) -> list[str]:
        lines = [f"Not checked: {problem}." for problem in self.gaps]
        for problem in self.refutations:
            lines.append(f"Refuted: {problem}.")
            if example := problem.counterexample:
                parts = {"Before": example.before, "After": example.after, "With": "\n".join(example.inputs)}
                for title, text in parts.items():
                    lines += [f"  {title}:", *(f"    {line}" for line in text.splitlines())] if text else []
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def as_document(self) -> dict[str, Any]:
        """Its form in a JSON report."""

        def counts(evidence: Counter[Evidence]) -> dict[str, int]:
            return {kind.value: evidence[kind] for kind in Evidence if evidence[kind]}

        def problem(item: Problem) -> dict[str, Any]:
            example = item.counterexample
            shown = example and {"before": example.before, "after": example.after, "inputs": example.inputs}
            return {"rule": item.rule, "at": item.where, "reason": item.reason, "counterexample": shown}

        return {
            "verdict": self.verdict,
            **{name: getattr(self, name) for name in ("rewrites", "proved", "tested", "unchecked", "refuted")},
            "evidence": counts(self.evidence),
            "meanings": {kind.value: MEANINGS[kind] for kind in Evidence if self.evidence[kind]},
            "assumptions": ASSUMPTIONS,
            "has_solver": self.has_solver,
            "rules": {rule: counts(evidence) for rule, evidence in self.rules.items()},
            "refutations": list(map(problem, self.refutations)),
            "gaps": list(map(problem, self.gaps)),
        }
