"""Differential testing: runs two models on the same feeds, and tells a real difference from rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphopt.errors import GraphoptError, abridged
from graphopt.testing.closeness import Gap, Precision, gap, is_informative, zeros_of_another_sign
from graphopt.testing.judges import Feeds, Judge
from graphopt.testing.reference import Noise
from graphopt.testing.verdicts import OutputComparison, Verdict, Verification

NOISE_MARGIN = 8
"""An error of up to this many times the model's own rounding noise counts as rounding."""

_TRUSTED_TOLERANCES = 300
"""An error beyond this many tolerances may be rounding, but could as well hide a fault: it gets no verdict."""

_SMALL_MODEL_NODES = 100


class Comparison:
    """Compares `second` with `first`. With `signed_zeros`, 0 and -0 differ even where rounding is allowed."""

    def __init__(
        self, first: Judge, second: Judge, precision: Precision = Precision.ROUNDING, *, signed_zeros: bool = False
    ) -> None:
        self.first, self.second = first, second
        self.precision, self.signed_zeros = precision, signed_zeros
        self._names = [value.name for value in first.model.graph.outputs]

    def run(self, feed_sets: Sequence[Feeds], expected: Sequence[list[Any]]) -> Verification:
        """`expected` holds the first model's results. It stops at the first feeds that show a difference."""
        worst: dict[int, OutputComparison] = {}
        informative = False
        for count, (feeds, wanted) in enumerate(zip(feed_sets, expected, strict=True), 1):
            try:
                found = self.second.run(feeds)
            except GraphoptError as problem:
                reason = f"the second model fails where the first runs: {problem}"
                return Verification(Verdict.DIFFERENT, reason, feed_sets=count, feeds=feeds)
            informative = informative or any(map(is_informative, wanted))
            for slot, output in enumerate(self._compare(feeds, wanted, found)):
                worst[slot] = max(worst.get(slot, output), output, key=_badness)
            if differing := [output for output in worst.values() if output.verdict is Verdict.DIFFERENT]:
                reason = f"output {differing[0].name!r} is {differing[0].detail}"
                return Verification(Verdict.DIFFERENT, reason, tuple(worst.values()), count, feeds=feeds)
        outputs = tuple(worst.values())
        if touchy := [repr(output.name) for output in outputs if output.verdict is Verdict.NO_VERDICT]:
            reason = f"rounding alone moves {abridged(touchy, 8)} as far as the models are apart"
            return Verification(Verdict.NO_VERDICT, reason, outputs, len(feed_sets))
        if not informative:
            return Verification(Verdict.NO_VERDICT, "every output was NaN or empty", outputs, len(feed_sets))
        how = "up to rounding" if any(output.relative_error for output in outputs) else "exactly"
        return Verification(Verdict.SAME, f"all outputs agree {how}", outputs, len(feed_sets))

    def _compare(self, feeds: Feeds, expected: list[Any], found: list[Any]) -> list[OutputComparison]:
        noise = _Sensitivity(self.first, feeds, expected, self.precision)
        return [self._compare_output(slot, expected[slot], found[slot], noise) for slot in range(len(expected))]

    def _compare_output(self, slot: int, expected: Any, found: Any, noise: _Sensitivity) -> OutputComparison:
        apart = gap(expected, found, self.precision)
        verdict, sensitivity, detail = Verdict.SAME, None, apart.detail
        if not apart.is_small:
            sensitivity = noise.level(slot, enough=apart.relative / NOISE_MARGIN)
            verdict = _verdict(apart, sensitivity)
        elif self.signed_zeros:
            flipped = zeros_of_another_sign(expected, found)
            if flipped.size and not noise.disturbs(slot, flipped):
                position = int(flipped[0])
                verdict, detail = Verdict.DIFFERENT, f"{found.flat[position]} instead of {expected.flat[position]}"
        return OutputComparison(self._names[slot], verdict, apart.absolute, apart.relative, sensitivity, detail)


def _verdict(apart: Gap, sensitivity: float) -> Verdict:
    if apart.relative > apart.tolerance + NOISE_MARGIN * sensitivity:
        return Verdict.DIFFERENT
    trusted = min(_TRUSTED_TOLERANCES * apart.tolerance, 0.1)
    # Probabilities of 1e-9 beside one of 0.9 may be noisy, and yet the tensor as a whole is well determined.
    return Verdict.SAME if apart.relative <= trusted or apart.absolute < trusted * apart.peak else Verdict.NO_VERDICT


def _badness(output: OutputComparison) -> tuple[int, float]:
    return output.verdict.severity, output.relative_error


class _Sensitivity:
    """How far other rounding moves a model's outputs on one set of feeds. Runs are made only as they are needed."""

    def __init__(self, judge: Judge, feeds: Feeds, expected: list[Any], precision: Precision) -> None:
        self._judge, self._feeds, self._expected, self._precision = judge, feeds, expected, precision
        self._runs: list[list[Any] | None] = []
        self._ready = False

    def level(self, slot: int, enough: float) -> float:
        level = 0.0
        for trial in range(self._trials()):
            results = self._run(trial)
            if results is None:
                return math.inf
            level = max(level, gap(self._expected[slot], results[slot], self._precision).relative)
            if level >= enough:
                break
        return level

    def disturbs(self, slot: int, positions: Any) -> bool:
        """Whether any of these elements is a zero only by cancellation."""
        for trial in range(self._trials()):
            results = self._run(trial)
            if results is None or results[slot].shape != self._expected[slot].shape:
                return True
            if results[slot].flat[positions].tobytes() != self._expected[slot].flat[positions].tobytes():
                return True
        return False

    def _trials(self) -> int:
        return 32 if len(self._judge.model.graph) < _SMALL_MODEL_NODES else 3

    def _run(self, trial: int) -> list[Any] | None:
        """None if the noise makes the run fail."""
        if not self._ready:
            self._prefer_our_executor()
        if trial == len(self._runs):
            try:
                self._runs.append(self._judge.run_with_noise(self._feeds, Noise(trial, self._precision)))
            except GraphoptError:
                self._runs.append(None)
        return self._runs[trial]

    def _prefer_our_executor(self) -> None:
        """It can disturb every step, where another runtime's feeds are all that can be reached."""
        self._ready = True
        if type(self._judge) is not Judge:
            try:
                ours = Judge(self._judge.model)
                self._judge, self._expected = ours, ours.run(self._feeds)
            except GraphoptError:
                pass
