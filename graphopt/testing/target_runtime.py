"""Verifies a result in the runtime of its target."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from graphopt.errors import GraphoptError, UsageError
from graphopt.ir import Model
from graphopt.manager import PassManager
from graphopt.testing.bisection import verify_run
from graphopt.testing.equivalence import Baseline
from graphopt.testing.judges import Feeds, open_judge
from graphopt.testing.verdicts import Verdict, Verification


def verify_on_target(baseline: Baseline, source: Model, manager: PassManager, result: Model) -> Verification:
    """Like `verify_run`, and then once more in the target's runtime.

    The original may fail there, or be wrong. The result is then held against what the baseline's own judge gave.
    """
    own, target = verify_run(baseline, source, manager, result), manager.target
    if own.verdict is Verdict.DIFFERENT or target.runner is None:
        return own
    if not getattr(target.runner, "is_installed", True):
        return replace(own, reason=f"{own.reason}; {target.name} is not installed, so nothing was run there")
    defaults = {value.name for value in baseline.model.graph.inputs if value.initializer is not None}
    feed_sets = [feeds for feeds in baseline.feed_sets or () if defaults.isdisjoint(feeds)]
    running = _running_there(baseline, feed_sets, manager) if feed_sets else None
    there = baseline.judged_by(target.runner, feed_sets=running or None)
    found = there.compare(result, locate=False) if running != [] else None
    if found is None or found.verdict is not Verdict.SAME:
        mixed = baseline.judged_by(baseline.judge, target.runner, feed_sets or None).compare(result, locate=False)
        if mixed.verdict is Verdict.SAME:
            fault = "does not run" if found is None else "gives other results"
            return replace(mixed, reason=f"{mixed.reason}, also in {target.name}, where the original {fault}")
        if found is None:
            reason = f"{own.reason}, but neither model works in {target.name}: {mixed.reason}"
            return replace(own, verdict=Verdict.NO_VERDICT, reason=reason)
    if found.verdict is Verdict.DIFFERENT:
        found = verify_run(there, source, manager, result)
    elif found.verdict is own.verdict is Verdict.SAME:
        return replace(own, reason=f"{own.reason}, also in {target.name}")
    return replace(found, reason=f"in {target.name}, {found.reason}")


def _running_there(baseline: Baseline, feed_sets: list[Feeds], manager: PassManager) -> list[Feeds]:
    """The feeds on which the original runs in the target's runtime."""
    running = []
    try:
        judge = open_judge(baseline.model, manager.target.runner or "graphopt")
    except UsageError:
        raise
    except GraphoptError:
        return []
    for feeds in feed_sets:
        with contextlib.suppress(GraphoptError):
            judge.run(feeds)
            running.append(feeds)
    return running
