"""Verifies a run of passes, and bisects it to find the rewrite that changed the results."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from graphopt.errors import warnings_ignored
from graphopt.ir import Model
from graphopt.manager import Instrument, Pass, PassManager, PassRecord, Rewrite
from graphopt.testing.equivalence import Baseline
from graphopt.testing.verdicts import Verdict, Verification


class _Halt(BaseException):
    """Not an Exception, which a rule or the manager would treat as a failure."""


class _Checkpoints(Instrument):
    """Counts the moments at which the model is whole: before each rewrite and after each pass. It halts at one."""

    def __init__(self, halt_at: int | None = None) -> None:
        self.causes: list[str] = []
        """For each of them, what changed the model since the one before."""
        self._halt_at = halt_at
        self._cause = ""

    def before_pass(self, current: Pass, model: Model) -> None:
        self._cause = f"the pass {current.name}"

    def allows(self, rewrite: Rewrite) -> bool:
        self._reach()
        self._cause = f"the rule {rewrite.rule} at {rewrite.root}"
        return True

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        self._reach()

    def _reach(self) -> None:
        if len(self.causes) == self._halt_at:
            raise _Halt
        self.causes.append(self._cause)


def verify_run(baseline: Baseline, source: Model, manager: PassManager, result: Model) -> Verification:
    """Compare `result`, which `manager` made from a copy of `source`, with the baseline. If they differ, say why.

    Runs are repeatable, so the passes are run again and halted earlier and earlier.
    """
    verification = baseline.compare(result)
    if verification.verdict is not Verdict.DIFFERENT:
        return verification
    if verification.feeds is not None:
        baseline = baseline.narrowed(verification.feeds)

    def replay(checkpoints: _Checkpoints) -> Model:
        model = source.copy()
        again = PassManager(
            manager.pipeline.parts,
            instruments=[checkpoints],
            skip=manager.skip,
            size_budget=manager.size_budget,
            registry=manager.registry,
            target=manager.target,
        )
        with contextlib.suppress(_Halt), warnings_ignored():
            again.run(model)
        return model

    replay(whole := _Checkpoints())
    good, bad = -1, len(whole.causes) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        found = baseline.compare(replay(_Checkpoints(middle)), locate=False)
        # Ahead of a job that changes the interface on request, the interface differs, and that is no fault.
        differs = found.verdict is Verdict.DIFFERENT and (found.feeds is None) == (verification.feeds is None)
        good, bad = (good, middle) if differs else (middle, bad)
    return replace(verification, culprit=whole.causes[bad] if whole.causes else "")
