"""The loop of a fuzzer: propose a case, examine it, and shrink what fails in a new way."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from graphopt.errors import UsageError
from graphopt.manager.base import listed
from graphopt.testing.case import Case
from graphopt.testing.checking import CheckSummary
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.shrinking import shrink
from graphopt.testing.transforms.changes import OperatorChange
from graphopt.testing.transforms.examination import ToolExaminer
from graphopt.testing.transforms.findings import Finding, Findings
from graphopt.testing.transforms.search import ToolSearch
from graphopt.testing.waivers import waivers

_MAX_REJECTIONS = 500
"""So many proposals in a row that are out of scope mean that none is in it."""


class Campaign:
    """Failures whose headline matches one of `ignored` are passed over. Once `is_over`, shrinking stops too."""

    def __init__(
        self,
        examiner: ToolExaminer,
        scope: Scope,
        rng: random.Random,
        examples: Sequence[Case] = (),
        ignored: Sequence[re.Pattern[str]] = (),
        is_over: Callable[[], bool] = lambda: False,
    ) -> None:
        self.summary, self.findings = CheckSummary(), Findings()
        self._examiner, self._scope, self._examples = examiner, scope, examples
        self._ignored, self._is_over = ignored, is_over
        self._search = ToolSearch(rng, examples, scope)
        self._passed_over = Findings()

    def run(self, count: int) -> Iterator[Finding | None]:
        """For the examples and `count` more cases: the finding that each is a case of, or None."""
        yield from map(self._try, self._examples)
        for _ in range(count):
            proposals = (self._search.propose() for _ in range(_MAX_REJECTIONS))
            if (case := next(filter(None, proposals), None)) is None:
                raise UsageError("no model can be generated with these settings")
            if self._is_over():
                return
            yield self._try(case)

    def _try(self, case: Case) -> Finding | None:
        outcome = self._examiner.examine(case)
        self.summary.cases += 1
        self.summary.fired += outcome.fired
        self.summary.agreed += outcome.agreed
        if outcome.agreed and (change := OperatorChange.between(case.model, outcome.result)):
            self.summary.hits[str(change)] += 1
            self._search.note_change(case, change)
        if not outcome.fault:
            return None
        finding = Finding.of(case, outcome)
        if self._passed_over.explaining(finding):
            return None
        if not self.findings.explaining(finding):
            finding = self._shrunk(finding)
            if any(pattern.search(finding.headline) for pattern in self._ignored):
                self._passed_over.add(finding)
                return None
        if self.findings.add(finding) and finding.fault != "hangs":
            finding.waivers = waivers(self._examiner, finding.case, outcome)
        return self.findings.explaining(finding)

    def _shrunk(self, finding: Finding) -> Finding:
        scope, smallest = self._scope if self._scope.admitted(finding.case) else ANYTHING, finding

        def fails(case: Case) -> bool:
            nonlocal smallest
            if self._is_over() or not scope.admitted(case):
                return False
            outcome = self._examiner.examine(case)
            if is_alike := (outcome.fault, outcome.signature) == (finding.fault, finding.signature):
                smallest = Finding.of(case, outcome)
            return is_alike

        shrink(finding.case, fails)
        return smallest


def compiled(patterns: Iterable[str]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in listed(patterns)]
    except re.error as problem:
        raise UsageError(f"{problem.pattern!r} is not a regular expression: {problem}") from None
