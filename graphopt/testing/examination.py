"""Runs passes on one case, and checks every invariant that a pass must keep."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.errors import GraphoptError, GraphoptWarning, RuleWarning, UnsupportedError, one_line
from graphopt.ir import Model, SparseTensor, Tensor
from graphopt.manager import CheckStructure, Instrument, Pass, PassManager, Report
from graphopt.manager.target import TargetLike
from graphopt.passes.common.checker import proto_objection
from graphopt.rewrite import Rule, RuleSet
from graphopt.shapes import infer_shapes
from graphopt.testing.case import Case
from graphopt.testing.closeness import Precision
from graphopt.testing.comparison import Comparison
from graphopt.testing.interfaces import interface_problem
from graphopt.testing.judges import Judge, JudgeName, open_judge, seeded_alike
from graphopt.testing.validation import Validation, Validator
from graphopt.testing.verdicts import Verdict


@dataclass
class CaseOutcome:
    fired: bool = False
    agreed: bool = False
    """Whether the results were compared, and agreed on something other than NaN."""
    hits: Counter[str] = field(default_factory=Counter)
    fault: str = ""
    """The kind of fault, if there is one. Shrinking keeps to it."""
    detail: str = ""
    result: Model | None = None
    precision: Precision = Precision.ROUNDING
    error: float = 0.0
    """The largest relative error of an output, if there is a tolerance."""


class Examiner:
    """With `exact` left open, bits must be equal if only rules that claim so have fired."""

    def __init__(
        self,
        passes: Sequence[Pass],
        *,
        exact: bool | None = None,
        judge: JudgeName = "graphopt",
        signed_zeros: bool = True,
        target: TargetLike | None = None,
    ) -> None:
        self._manager = PassManager(passes, instruments=[CheckStructure()], target=target)
        self.passes, self.judge, self.target = passes, judge, self._manager.target
        parts = self._manager.pipeline.walk()
        self._exact_rules = {part.name for part in parts if isinstance(part, Rule) and part.exact}
        self._only_rules = all(isinstance(item, Rule | RuleSet) for item in passes)  # others may edit labels alone
        self._exact, self._signed_zeros = exact, signed_zeros

    def relaxed(self, *, exact: bool = True, signed_zeros: bool = True) -> Examiner:
        """One that does not ask for equal bits, or not for the sign of a zero."""
        other = copy.copy(self)
        other._exact, other._signed_zeros = exact and self._exact, signed_zeros and self._signed_zeros
        return other

    def watched_by(self, instrument: Instrument) -> Examiner:
        other = copy.copy(self)
        other._manager = copy.copy(self._manager)
        other._manager.instruments = [*self._manager.instruments, instrument]
        return other

    def examine(self, case: Case) -> CaseOutcome:
        outcome = self._examine(case)
        # Mutation and shrinking now and then give a model that our kernels run, but that is not valid ONNX.
        return CaseOutcome() if outcome.fault and not is_valid(case.model) else outcome

    def validator(self) -> Validator:
        return Validator(exact=self._exact)

    def validate(self, case: Case) -> Validation:
        """What the provers say of each rewrite, as far as the passes get."""
        validator = self.validator()
        with contextlib.suppress(GraphoptError, GraphoptWarning):
            self.transform(case.model, validator)
        return validator.result

    def transform(self, model: Model, *instruments: Instrument) -> tuple[Model, Report]:
        result, manager = model.copy(), copy.copy(self._manager)
        manager.instruments = [*manager.instruments, *instruments]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GraphoptWarning)
            warnings.simplefilter("error", RuleWarning)
            warnings.filterwarnings("error", ".*did not (converge|settle)", GraphoptWarning)
            return result, manager.run(result)

    def _examine(self, case: Case) -> CaseOutcome:
        try:
            result, report = self.transform(case.model)
        except (GraphoptError, GraphoptWarning) as problem:
            return CaseOutcome(fired=True, fault="raises", detail=str(problem))
        if not report.changed and (self._only_rules or result.to_proto() == case.model.to_proto()):
            return CaseOutcome()
        exact = self._claims_exactness(report) if self._exact is None else self._exact
        outcome = CaseOutcome(fired=True, hits=report.hits, result=result)
        if exact and self.judge == "graphopt":  # another runtime's kernels owe each other no bits
            outcome.precision = Precision.EXACT
        if detail := interface_problem(case.model, result):
            outcome.fault, outcome.detail = "changes the interface", detail
            return outcome
        self._compare(case, result, outcome)
        if not outcome.fault and (detail := checker_problem(result)) and not checker_problem(case.model):
            outcome.fault, outcome.detail = "gives an invalid model", detail
        if not outcome.fault and (detail := self._illegality(result)) and not self._illegality(case.model):
            outcome.fault, outcome.detail = f"gives a model that is illegal on {self.target.name}", detail
        return outcome

    def _illegality(self, model: Model) -> str:
        nodes = infer_shapes(model.copy()).graph.walk() if self.target.has_limits else ()
        return next((why for node in nodes for why in self.target.why_illegal(node)), "")

    def _claims_exactness(self, report: Report) -> bool:
        edited = [record for record in report.passes if record.edits]
        return bool(edited) and all(record.hits and record.hits.keys() <= self._exact_rules for record in edited)

    def _compare(self, case: Case, result: Model, outcome: CaseOutcome) -> None:
        before, after = seeded_alike(case.model, result)
        try:
            first = open_judge(before, self.judge)
        except UnsupportedError:
            return
        feed_sets, expected = [], []
        for feeds in case.feeds:
            try:
                expected.append(first.run(feeds))
            except GraphoptError:
                continue
            feed_sets.append(feeds)
        try:
            second = open_judge(after, self.judge)
        except GraphoptError as problem:
            outcome.fault, outcome.detail = "gives a model that does not load", str(problem)
            return
        is_ours = type(first) is Judge
        comparison = Comparison(first, second, outcome.precision, signed_zeros=is_ours and self._signed_zeros)
        found = comparison.run(feed_sets, expected)
        if found.verdict is Verdict.DIFFERENT and is_ours and not self._signed_zeros:
            # A later node may have made more of a zero's sign, as a division does.
            first, second = Judge(before, signed_zeros=False), Judge(after, signed_zeros=False)
            with contextlib.suppress(GraphoptError):
                found = Comparison(first, second, outcome.precision).run(feed_sets, list(map(first.run, feed_sets)))
        outcome.agreed = found.verdict is Verdict.SAME
        if found.verdict is Verdict.DIFFERENT:
            outcome.fault, outcome.detail = "changes the results", found.reason


def checker_problem(model: Model) -> str:
    """The error message of onnx's full check, if it fails."""
    try:
        return proto_objection(model.to_proto()) or ""
    except GraphoptError as problem:
        return one_line(problem)


def is_valid(model: Model) -> bool:
    """Whether it passes the full check with dense initializers. That check refuses every use of a sparse one."""
    model = model.copy()
    for graph in model.graph.graphs():
        for value in graph.initializers:
            if isinstance(value.initializer, SparseTensor) and value.users:
                graph.set_initializer(value, Tensor(value.initializer.numpy()))
    return not checker_problem(model)
