"""`check_pass`: fuzzes a pass, to find a model that it gets wrong."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from graphopt import io
from graphopt.collector import fewer_collections
from graphopt.errors import UsageError
from graphopt.ir import DType, Model
from graphopt.manager import Pass
from graphopt.manager.pipeline import PassLike, resolve
from graphopt.manager.target import TargetLike
from graphopt.rewrite import PatternRule, Rule, explain
from graphopt.testing.case import Case
from graphopt.testing.closeness import Precision
from graphopt.testing.divergence import first_divergence
from graphopt.testing.equivalence import NotEquivalent
from graphopt.testing.examination import CaseOutcome, Examiner, is_valid
from graphopt.testing.exploration import explore
from graphopt.testing.generation.feeds import with_feeds
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.generation.search import Search
from graphopt.testing.judges import JudgeName
from graphopt.testing.lossy import LossyExaminer
from graphopt.testing.shrinking import shrink
from graphopt.testing.validation import Validation
from graphopt.testing.waivers import waivers

Example: TypeAlias = Case | Model | io.Source

_TEXT_OPSET = 21
_VALIDATED_CASES = 6
_CASES_PER_AGREEMENT = 20
"""A check fails for want of evidence unless one case agreed for every so many that were asked for."""


@dataclass
class CheckSummary:
    """Statistics of a check that passed."""

    cases: int = 0
    fired: int = 0
    """The number of cases that the pass changed."""
    agreed: int = 0
    """How many of those had results that agreed on something other than NaN. That is a test, not a proof."""
    hits: Counter[str] = field(default_factory=Counter)
    """How often each rule fired."""
    validation: Validation = field(default_factory=Validation)
    """What was proved or tested of the single rewrites in the examples and in a few generated cases."""

    @property
    def proved(self) -> int:
        """The old name of `agreed`. Real proofs are counted by `validation.proved`."""
        return self.agreed


def check_pass(
    item: PassLike | Iterable[PassLike],
    *,
    examples: Iterable[Example] = (),
    cases: int = 400,
    operators: Iterable[str] | None = None,
    types: Iterable[DType | str] | None = None,
    sizes: Iterable[int] | None = None,
    opsets: Iterable[int] | None = None,
    families: Iterable[str] | None = None,
    without: Iterable[str] = (),
    target: TargetLike | None = None,
    exact: bool | None = None,
    signed_zeros: bool = True,
    judge: JudgeName = "graphopt",
    seed: int = 0,
    tolerance: float | None = None,
) -> CheckSummary:
    """Fuzz a pass, a rule or a list of them on generated models. Raises AssertionError if any result changes.

    The models are instances of the rules' own patterns, near misses of those, and random graphs. The error shows the
    smallest failing one that was found, as code. A check in which the pass never fired, or hardly ever, fails too.

    Args:
        examples: small models on which it fires, to start from. Text is read as ONNX text. A `Case` keeps its feeds.
        cases: how many random models to generate, beyond the examples. From 400 on, up to ten times as many single
            edits of those on which it fired follow. Fewer make a quick check.
        operators: draw random nodes from these alone.
        types: the only element types of the data, such as `["float", "int32"]`.
        sizes: the only sizes of the inputs' axes, such as `range(1, 65)`.
        opsets: the only opsets.
        families: the kinds of whole graphs, of `random`, `transformer`, `quantized` and `microsoft`.
        without: oddities to leave out, of `sparse`, `overridable`, `duplicate`, `dead`, `empty`, `nonfinite` and
            `extreme`.
        target: what the pass runs for. It must not make a model illegal there.
        exact: whether results must keep their bits. By default, if only rules with `exact=True` have fired.
        signed_zeros: whether 0 and -0 differ.
        judge: what runs the models.
        seed: the same seed gives the same models.
        tolerance: for a lossy pass, the largest relative error of an output, as `quantize` measures it. The pass
            gets each model's finite feeds as its samples, and is judged on them.
    """
    __tracebackhide__ = True
    passes = [resolve(part) for part in item] if isinstance(item, list | tuple) else [resolve(item)]  # type: ignore[arg-type]
    rng = random.Random(seed)
    scope = Scope.of(operators=operators, types=types, sizes=sizes, opsets=opsets, families=families, without=without)
    given = example_cases(rng, examples, scope)
    if tolerance is not None and (exact or not tolerance >= 0):
        raise UsageError("tolerance is a relative error such as 0.05, and cannot be used with exact=True")
    examiner = (
        Examiner(passes, exact=exact, judge=judge, signed_zeros=signed_zeros, target=target)
        if tolerance is None
        else LossyExaminer(passes, tolerance, judge, target=target)
    )
    search = Search(rng, passes, given, scope)
    summary, last = CheckSummary(), None
    agreeing: list[Case] = []
    with fewer_collections():
        for case, outcome in explore(examiner, search, given, cases):
            if outcome.fault:
                settings = {"target": target, "exact": exact, "tolerance": tolerance, "judge": judge}
                raise failure(_name(passes), examiner, case, outcome, scope, _as_keywords(settings))
            summary.cases += 1
            summary.fired += outcome.fired
            summary.agreed += outcome.agreed
            summary.hits += outcome.hits
            last = case
            if outcome.agreed and summary.cases > len(given):
                agreeing.append(case)
    _require_evidence(passes, summary, given[0] if given else last, cases // _CASES_PER_AGREEMENT)
    if judge == "graphopt" and tolerance is None and signed_zeros and scope.allows_any_feeds:
        spread = agreeing[:: 1 + len(agreeing) // _VALIDATED_CASES]
        summary.validation = _validate(_name(passes), examiner, [*given, *spread])
    return summary


def _validate(name: str, examiner: Examiner, cases: Iterable[Case]) -> Validation:
    """The provers reach values and sizes that no feed had."""
    __tracebackhide__ = True
    validator = examiner.validator()
    for case in cases:
        if is_valid(case.model):
            examiner.transform(case.model, validator)
        if validator.result.refuted:
            case = shrink(case, lambda smaller: examiner.validate(smaller).refuted > 0 and is_valid(smaller.model))
            lines = [
                f"{name} changes the results on other inputs than the feeds.",
                *examiner.validate(case).problem_lines(),
            ]
            lines += ["", case.as_code(), f"check_pass({name}, examples=[Case(model, feeds)], cases=0)"]
            raise NotEquivalent("\n".join(lines), case)
    return validator.result


def failure(
    name: str, examiner: Examiner, case: Case, outcome: CaseOutcome, scope: Scope = ANYTHING, keywords: str = ""
) -> NotEquivalent:
    """Shrink a failing case, and show it. `keywords` are the further arguments with which it fails again."""
    fault, scope = outcome.fault, scope if scope.admitted(case) else ANYTHING
    case = shrink(case, lambda smaller: bool(scope.admitted(smaller)) and examiner.examine(smaller).fault == fault)
    outcome = examiner.examine(case)
    lines = [f"{name} {fault}: {outcome.detail}"]
    if outcome.precision is Precision.EXACT and fault == "changes the results":
        lines[0] += " (bit for bit, as the rule is declared exact)"
    if outcome.result is not None:
        if where := first_divergence(case.model, outcome.result, case.feeds[0], outcome.precision):
            lines.append(f"The first value that differs: {where}")
        lines.append(f"Fired: {', '.join(outcome.hits) or name}")
    if settings := waivers(examiner, case, outcome):
        lines.append(f"If this does not matter to you, waive it with {' or '.join(settings)}")
    lines += ["", case.as_code(), f"check_pass({name}, examples=[Case(model, feeds)], cases=0{keywords})"]
    if outcome.result is not None:
        lines += ["", "It became:", str(outcome.result)]
    return NotEquivalent("\n".join(lines), case, outcome.result)


def _as_keywords(settings: Mapping[str, object]) -> str:
    plain = {name: item for name, item in settings.items() if isinstance(item, str | float | int)}
    return "".join(f", {name}={item!r}" for name, item in plain.items() if item != "graphopt")


def example_cases(rng: random.Random, examples: Example | Iterable[Example], scope: Scope) -> list[Case]:
    is_single = isinstance(examples, str | bytes) or not isinstance(examples, Iterable)
    return [_as_case(rng, example, scope) for example in ([examples] if is_single else examples)]  # type: ignore[arg-type, union-attr]


def _as_case(rng: random.Random, example: Example, scope: Scope) -> Case:
    if isinstance(example, Case):
        return example
    if isinstance(example, str) and "{" in example:
        text = example.strip()
        opset = min(scope.opsets or [_TEXT_OPSET], key=lambda opset: abs(opset - _TEXT_OPSET))
        header = f'<ir_version: 10, opset_import: ["" : {opset}]> ' + "example " * text.startswith("(")
        example = (text if text.startswith("<") else header + text).encode()
    model = example.copy() if isinstance(example, Model) else io.load(example)
    case = with_feeds(rng, model, scope)
    if case is None:
        raise UsageError(
            f"the example {model.graph.name!r} fails on all generated feeds: give it as Case(model, feeds)"
        )
    return scope.with_admitted_feeds(case) or case


def _name(passes: Sequence[Pass]) -> str:
    return passes[0].name if len(passes) == 1 else f"[{', '.join(item.name for item in passes)}]"


def _require_evidence(passes: Sequence[Pass], summary: CheckSummary, sample: Case | None, least: int) -> None:
    __tracebackhide__ = True
    name = _name(passes)
    silent = [item for item in passes if isinstance(item, Rule) and not summary.hits[item.name]]
    if not summary.fired or (silent and len(passes) > 1):
        name = _name(silent or passes)
        lines = [
            f"{name} never fired on {summary.cases} models, so nothing was tested. Give `examples` on which it does."
        ]
        if sample is not None and silent and isinstance(silent[0], PatternRule):
            lines += ["On one of them:", str(explain(silent[0], sample.model))]
        raise NotEquivalent("\n".join(lines))
    if not summary.agreed:
        raise NotEquivalent(
            f"{name} fired on {summary.fired} models, but nothing was tested: "
            "their outputs were all NaN or empty, or the judge could not run them"
        )
    if summary.agreed < least:
        raise NotEquivalent(
            f"{name} was tested on only {summary.agreed} of {summary.cases} models, which is too little evidence. "
            "Give more `examples` on which it fires, or the `operators` that it is about."
        )
