"""Checks a lossy pass, such as a quantizer, against a tolerance."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.io.samples import Samples
from graphopt.ir import DType, Model
from graphopt.manager import Pass
from graphopt.manager.target import TargetLike
from graphopt.testing.case import Case
from graphopt.testing.closeness import is_informative
from graphopt.testing.examination import CaseOutcome, Examiner
from graphopt.testing.judges import JudgeName, open_judge, seeded_alike

_ORDINARY = 1e6
"""Feeds and results beyond this are there to test overflow, of which a lossy pass promises nothing."""


class LossyExaminer(Examiner):
    def __init__(
        self, passes: Sequence[Pass], tolerance: float, judge: JudgeName, *, target: TargetLike | None = None
    ) -> None:
        super().__init__(passes, exact=False, judge=judge, target=target)
        self._tolerance = tolerance

    def examine(self, case: Case) -> CaseOutcome:
        usable = []
        for feeds in case.feeds:
            with contextlib.suppress(GraphoptError):
                if _is_ordinary([*feeds.values(), *open_judge(case.model, self.judge).run(feeds)]):
                    usable.append(feeds)
        if not usable:
            return CaseOutcome()
        self._manager.samples = Samples((f"sample {index}", feeds) for index, feeds in enumerate(usable))
        return super().examine(Case(case.model, usable))

    def _compare(self, case: Case, result: Model, outcome: CaseOutcome) -> None:
        from graphopt.passes.calibration.errors import Deviation

        deviations = {value.name: Deviation() for value in case.model.graph.outputs}
        try:
            first, second = (open_judge(model, self.judge) for model in seeded_alike(case.model, result))
            for feeds in case.feeds:
                for deviation, want, got in zip(deviations.values(), first.run(feeds), second.run(feeds), strict=True):
                    deviation.add(want, got)
                    outcome.agreed |= is_informative(want)
        except GraphoptError as problem:
            outcome.fault, outcome.detail = "gives a model that does not run", str(problem)
            return
        for name, deviation in deviations.items():
            outcome.error = max(outcome.error, deviation.error)
            if deviation.error > self._tolerance:
                outcome.fault = "exceeds its tolerance"
                outcome.detail = f"the error of {name!r} is {deviation.error:.3g}, above {self._tolerance:g}"


def _is_ordinary(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_ordinary, value))
    is_float = isinstance(value, np.ndarray) and DType.of(value.dtype).is_float
    return not is_float or bool(np.all(np.abs(value.astype(np.float64)) < _ORDINARY))
