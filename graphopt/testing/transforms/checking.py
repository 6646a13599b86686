"""`check_transform`: looks for models that a function from ModelProto to ModelProto gets wrong."""

from __future__ import annotations

import random
from collections.abc import Iterable

from graphopt.errors import UsageError
from graphopt.ir import DType
from graphopt.manager.target import TargetLike
from graphopt.testing.checking import CheckSummary, Example, example_cases
from graphopt.testing.equivalence import NotEquivalent
from graphopt.testing.generation.scope import Scope
from graphopt.testing.judges import JudgeName
from graphopt.testing.transforms.campaign import Campaign, compiled
from graphopt.testing.transforms.examination import Criteria
from graphopt.testing.transforms.findings import TransformFailed
from graphopt.testing.transforms.tools import FunctionTool, Transform


def check_transform(
    function: Transform,
    *,
    keep_going: bool = False,
    ignore: Iterable[str] = (),
    examples: Iterable[Example] = (),
    cases: int = 2000,
    operators: Iterable[str] | None = None,
    types: Iterable[DType | str] | None = None,
    sizes: Iterable[int] | None = None,
    opsets: Iterable[int] | None = None,
    families: Iterable[str] | None = None,
    without: Iterable[str] = ("sparse",),
    target: TargetLike | None = None,
    exact: bool = False,
    signed_zeros: bool = False,
    judge: JudgeName = "graphopt",
    seed: int = 0,
    tolerance: float | None = None,
) -> CheckSummary:
    """Call a function on generated models, and raise `TransformFailed` unless each result is valid and the same.

    The function runs in this process, and may change its argument. For one that may crash or hang, use
    `graphopt fuzz`. A check in which it changed no model fails too. The other keywords are those of `check_pass`.

    Args:
        keep_going: try all the cases, and report one shrunk model for each cause. Otherwise stop at the first.
        ignore: regular expressions. A finding whose `headline` matches one does not count.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise UsageError(f"check_transform takes a function from ModelProto to ModelProto, not {function!r}")
    name, rng = getattr(function, "__name__", "the transform"), random.Random(seed)
    scope = Scope.of(operators=operators, types=types, sizes=sizes, opsets=opsets, families=families, without=without)
    examiner = Criteria(exact, tolerance, signed_zeros, judge, target).examiner(FunctionTool(function))
    campaign = Campaign(examiner, scope, rng, example_cases(rng, examples, scope), compiled(ignore))
    for finding in campaign.run(cases):
        if finding and not keep_going:
            break
    summary = campaign.summary
    if campaign.findings:
        raise TransformFailed(name, campaign.findings, summary.cases)
    if not summary.agreed:
        why = "no results could be compared" if summary.fired else "it changed none"
        raise NotEquivalent(f"{name} ran on {summary.cases} models, but nothing was tested: {why}. Give `examples`.")
    return summary
