"""Runs a tool on one case, and checks every invariant that a pass must keep."""

from __future__ import annotations

from dataclasses import dataclass

from graphopt.errors import UsageError
from graphopt.ir import Model
from graphopt.manager import Instrument, Report
from graphopt.manager.report import PassRecord
from graphopt.manager.target import TargetLike
from graphopt.testing.case import Case
from graphopt.testing.examination import CaseOutcome, Examiner, is_valid
from graphopt.testing.judges import JudgeName
from graphopt.testing.lossy import LossyExaminer
from graphopt.testing.transforms.tools import Memoized, Tool, ToolFailure, digest, generic_words

_ABOUT_NUMBERS = ("changes the results", "exceeds its tolerance")
"""Faults whose message says nothing of their cause."""


@dataclass(frozen=True)
class Criteria:
    """What a result must satisfy. The fields are the keywords of `check_transform`."""

    exact: bool = False
    tolerance: float | None = None
    signed_zeros: bool = False
    judge: JudgeName = "graphopt"
    target: TargetLike | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None and (self.exact or not self.tolerance >= 0):
            raise UsageError("tolerance is a relative error such as 0.05, and does not go with exact=True")

    def examiner(self, tool: Tool) -> ToolExaminer:
        examiner = (
            ToolExaminer([], exact=self.exact, judge=self.judge, signed_zeros=self.signed_zeros, target=self.target)
            if self.tolerance is None
            else _LossyToolExaminer([], self.tolerance, self.judge, target=self.target)
        )
        examiner.tool = Memoized(tool)
        return examiner


@dataclass
class ToolOutcome(CaseOutcome):
    """With the `signature` and the `output` of a `ToolFailure`."""

    signature: str = ""
    output: str = ""


class ToolExaminer(Examiner):
    """The tool takes the place of the passes."""

    tool: Tool
    requires_valid = True
    """Whether a tool may fail on a model that onnx's full check refuses."""

    def transform(self, model: Model, *instruments: Instrument) -> tuple[Model, Report]:
        result = self.tool(model)
        changed = result is not model and digest(result) != digest(model)
        return result, Report([PassRecord("tool", (), len(model.graph), len(result.graph), edits=int(changed))])

    def examine(self, case: Case) -> ToolOutcome:
        try:
            outcome = ToolOutcome(**vars(super().examine(case)))
        except ToolFailure as failure:
            if self.requires_valid and not is_valid(case.model):
                return ToolOutcome()
            return ToolOutcome(fired=True, **vars(failure))
        if outcome.fault not in _ABOUT_NUMBERS:
            outcome.signature = generic_words(outcome.detail)
        return outcome


class _LossyToolExaminer(ToolExaminer, LossyExaminer):
    pass
