"""Checks a changed region: each of its claims, by the strongest method that applies."""

from __future__ import annotations

import importlib.util
from collections.abc import Hashable, Iterator
from dataclasses import replace

from graphopt.errors import GraphoptError, one_line
from graphopt.ir.traits import Trait
from graphopt.testing.closeness import Precision
from graphopt.testing.validation.claims import Claim
from graphopt.testing.validation.regions import ChangedRegion, Exit
from graphopt.testing.validation.results import ClaimResult, Evidence, OutputDifference
from graphopt.testing.validation.running import ClaimRunner

_MAX_ROUNDS = 4


def has_solver() -> bool:
    return importlib.util.find_spec("z3") is not None


class Checker:
    """Claims that are alike are checked once."""

    def __init__(self) -> None:
        self.has_solver = has_solver()
        self._findings: dict[Hashable, ClaimResult] = {}

    def check(self, region: ChangedRegion, precision: Precision) -> ClaimResult:
        """A counterexample on the fewest nodes stands only if the nodes around them do not rule it out."""
        first, failing = self._settle(region := region.with_measurements(), precision)
        if failing and region.cuts:  # they were only a guess
            return self.check(replace(region, cuts={}), precision)
        finding = first
        for _ in range(_MAX_ROUNDS):  # an edit in one place may make up for an edit in another
            if finding.evidence is not Evidence.REFUTED or (joined := _joined(region, failing)) is None:
                break
            wider, wider_failing = self._settle(joined, precision)
            if wider.evidence is Evidence.UNCHECKED and not region.matched:
                return wider
            region, finding, failing = joined, wider, wider_failing
        for widened in _surroundings(region, finding, failing) if failing else ():
            found, still_failing = self._settle(widened.with_measurements(), precision)
            if not still_failing:
                return found
        return first if finding.evidence is Evidence.UNCHECKED else finding

    def _settle(self, region: ChangedRegion, precision: Precision) -> tuple[ClaimResult, list[Exit]]:
        """The weakest finding for any claim, and the exits of those that were neither proved nor tested."""
        weakest, failing = ClaimResult(Evidence.IDENTICAL), []
        for exits in region.groups():
            finding = self._cached(region.claim(exits), precision)
            weakest = max(weakest, finding, key=lambda item: item.evidence.weakness)
            if finding.evidence in (Evidence.REFUTED, Evidence.UNCHECKED):
                failing += exits
        return weakest, failing

    def _cached(self, claim: Claim, precision: Precision) -> ClaimResult:
        key = claim.key()
        if key is None:
            return self._decide(claim, precision)
        if (key, precision) not in self._findings:
            self._findings[key, precision] = self._decide(claim, precision)
        return self._findings[key, precision]

    def _decide(self, claim: Claim, precision: Precision) -> ClaimResult:
        if unknown := [name for name, item in claim.inputs.items() if not item.dtype]:
            return ClaimResult(Evidence.UNCHECKED, f"{unknown[0]!r} is not a tensor of a known type")
        candidate = None
        if self.has_solver and (claim.symbols or any(item.is_data for item in claim.inputs.values())):
            from graphopt.testing.validation.solver import solve

            is_proved, candidate = solve(claim, may_round=precision is not Precision.EXACT)
            if is_proved:
                return ClaimResult(Evidence.SOLVER)
        try:
            runner = ClaimRunner(claim, precision)
        except GraphoptError as problem:
            return ClaimResult(Evidence.UNCHECKED, one_line(problem))
        return (candidate and runner.replay(*candidate)) or runner.check()


def _joined(region: ChangedRegion, failing: list[Exit]) -> ChangedRegion | None:
    wider = region.with_nodes(region.rewired_readers(failing))
    wider = wider.with_nodes(wider.paths_to(wider.nodes, failing))
    if len(wider.nodes) == len(region.nodes):
        wider = region.with_nodes(region.junction(failing))
    return wider.with_measurements() if len(wider.nodes) > len(region.nodes) else None


def _surroundings(region: ChangedRegion, finding: ClaimResult, failing: list[Exit]) -> Iterator[ChangedRegion]:
    """Earlier nodes may never give such an input. Later ones may not see a zero's sign, or may fail on such a shape."""
    yield replace(region, has_context=True)
    if guards := region.guards():
        yield replace(region.with_nodes(guards), has_context=True)
    difference = finding.counterexample and finding.counterexample.difference
    if difference is OutputDifference.ZERO_SIGN:
        followers = region.followers(failing, lambda node: Trait.KEEPS_ZEROS in node.traits)
    elif difference is OutputDifference.SHAPE:
        followers = region.followers(failing, lambda node: Trait.HEAVY not in node.traits)
    else:
        return
    if followers:
        wider = region.with_nodes(followers)
        yield wider
        yield replace(wider, has_context=True)
