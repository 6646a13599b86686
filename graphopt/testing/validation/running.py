"""Runs both sides of a claim with the reference kernels. Every refutation comes from here."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, one_line
from graphopt.ir import Model, Node, TensorType
from graphopt.ir.traits import Trait, is_deterministic
from graphopt.runtime.executor import RunStopped, WorkLimit, describe
from graphopt.runtime.executor.monitors import ValueRecorder
from graphopt.testing.closeness import Precision, gap, is_informative, zeros_of_another_sign
from graphopt.testing.comparison import Comparison
from graphopt.testing.judges import Feeds, Judge, seeded_alike
from graphopt.testing.undefined import Undefined, require_specified
from graphopt.testing.validation.claims import Claim
from graphopt.testing.validation.element_ids import id_fills, only_moves
from graphopt.testing.validation.results import ClaimResult, Counterexample, Evidence, OutputDifference
from graphopt.testing.validation.samples import Data, Fill, Sizing, agrees, fallback_sizings, sizings
from graphopt.testing.verdicts import Verdict

MAX_ELEMENTS = 1 << 29
"""No claim is run that reads and computes more than this, its weights included."""

_ELEMENT_BUDGET = 1 << 22
"""Once a claim has agreed, it gets further runs only while all of them together stay below this."""

_SEARCH_BUDGET = 1 << 24
"""The same limit while no run has said anything yet. A larger claim gets about four runs."""

_TRIES_AT_ONE_SIZE = 3
_MAX_STEPS = 100_000
_SHOWN_ELEMENTS = 12
_SHOWN_LINES = 40


class _Specified(WorkLimit):
    """Stops a run that takes too long, or whose result ONNX leaves open."""

    def __init__(self) -> None:
        super().__init__(_MAX_STEPS, 4 * MAX_ELEMENTS)

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        super().after(node, inputs, outputs)
        try:
            require_specified(node, inputs)
        except Undefined as problem:
            raise RunStopped(str(problem)) from None


class ClaimRunner:
    """Raises GraphoptError if there is no kernel for one of the nodes."""

    def __init__(self, claim: Claim, precision: Precision) -> None:
        self._claim = claim
        self._first, self._second = map(Judge, seeded_alike(claim.before, claim.after))
        # A long sum comes out in another order as soon as its operands have another shape.
        self._is_summed = claim.has(Trait.HEAVY, Trait.NORMALIZATION, Trait.SUMS)
        self._precision = Precision.ROUNDING if precision is Precision.EXACT and self._is_summed else precision
        if not claim.has_floats:
            self._precision = Precision.EXACT
        self._obstacle = "no sizes were found that its inputs can have"
        self._agreed = 0
        """At how many sizes the sides gave the same elements."""
        self._same_bits, self._saw_empty = True, False
        self._is_fixed = not claim.symbols and all(item.shape is not None for item in claim.inputs.values())
        self._has_data = any(item.is_data for item in claim.inputs.values())
        self._is_repeatable = all(map(is_deterministic, claim.nodes))
        self._computes = self._has_data and not (self._is_repeatable and only_moves(claim))

    def check(self) -> ClaimResult:
        if self._computes:
            return self._test()
        if self._has_data:
            finding = self._sample(id_fills, needs_all=True)
            if finding.evidence is Evidence.TESTED and not self._same_bits:
                return self._test()  # a tolerance would let a large id pass for its neighbour
            proof = Evidence.IDS if self._is_fixed else Evidence.IDS_AT_SOME_SIZES
        else:
            finding = self._sample(lambda sizing: [Data(self._claim).ordinary], needs_all=True)
            proof = Evidence.EVALUATION if self._is_fixed and self._is_repeatable else Evidence.TESTED
        is_proof = finding.evidence is Evidence.TESTED and self._same_bits and self._agreed
        return ClaimResult(proof) if is_proof else finding

    def replay(self, sizing: Sizing, fill: Fill) -> ClaimResult | None:
        """The refutation, if the two sides really differ there."""
        found = self._run(sizing, fill) if sizing.elements() <= _ELEMENT_BUDGET else None
        return found if found and found.evidence is Evidence.REFUTED else None

    def _test(self) -> ClaimResult:
        fills, self._agreed = self._fills(), 0
        return self._sample(lambda sizing: fills, needs_all=False)

    def _fills(self) -> list[Fill]:
        data = Data(self._claim)
        common: list[Fill] = [data.ordinary, data.wide, data.negative]
        if self._precision is Precision.EXACT:
            return [*common, data.negative_zero, *[data.special, data.extreme, data.wide] * 3]
        # Regrouped products overflow elsewhere, and regrouped sums meet infinities in another order.
        return [*common, data.wide, *([] if self._is_summed else [data.special] * 3)]

    def _sample(self, fills: Callable[[Sizing], Iterable[Fill]], *, needs_all: bool) -> ClaimResult:
        """With `needs_all`, a size counts only once all of its fills have run."""
        spent = search_budget = 0
        weights = sum(tensor.size for tensor in self._claim.constants)

        def candidates() -> Iterator[Sizing]:
            yield from sizings(self._claim)
            yield from itertools.takewhile(
                lambda _: self._agreed < min(2, len(self._claim.symbols)), fallback_sizings(self._claim)
            )

        for sizing in candidates():
            cost = sizing.elements()
            if cost > MAX_ELEMENTS:
                self._obstacle = "its own nodes are too large to run"
                continue
            search_budget = search_budget or max(_SEARCH_BUDGET, 4 * cost)
            if spent + cost > (_ELEMENT_BUDGET if self._agreed else search_budget):
                continue
            results: list[bool] = []
            for fill in fills(sizing):
                found = self._run(sizing, fill)
                if found and found.evidence is Evidence.REFUTED:
                    return found
                results.append(found is not None)
                spent += cost if found else cost - weights  # a run that fails rarely gets to them
                if not any(results) and (needs_all or len(results) == _TRIES_AT_ONE_SIZE):
                    break
                if any(results) and not needs_all and (self._agreed > 1 or spent + cost > _ELEMENT_BUDGET):
                    break
            self._agreed += all(results) if needs_all else any(results)
        # If no size gives the result any element, its shape is all that there is to compare.
        is_tested = self._agreed or self._saw_empty
        return ClaimResult(Evidence.TESTED) if is_tested else ClaimResult(Evidence.UNCHECKED, self._obstacle)

    def _run(self, sizing: Sizing, fill: Fill) -> ClaimResult | None:
        """None if the run says nothing."""
        try:
            feeds = sizing.feeds(fill)
            expected = self._first.run(feeds, _Specified())
        except (GraphoptError, MemoryError, ValueError) as problem:
            self._obstacle = f"the old nodes ran on none of the generated inputs ({one_line(problem)})"
            return None
        try:
            found = self._second.run(feeds, WorkLimit(10 * _MAX_STEPS))
        except GraphoptError as problem:
            return self._refutation(sizing, feeds, f"the new nodes fail: {problem}", OutputDifference.SHAPE)
        if all(_has_same_bits(a, b) for a, b in zip(expected, found, strict=True)):
            is_empty = all(_is_empty(result) for result in expected)
            if any(map(is_informative, expected)) or (is_empty and self._is_fixed and not self._computes):
                return ClaimResult(Evidence.TESTED)
            self._saw_empty |= is_empty
            self._obstacle = "every result was NaN"
            return None
        self._same_bits = False
        precision = self._precision
        if all(gap(a, b, precision).is_small for a, b in zip(expected, found, strict=True)) and not _flips_zeros(
            expected, found
        ):
            return ClaimResult(Evidence.TESTED)
        verdict = Comparison(self._first, self._second, precision, signed_zeros=True).run([feeds], [expected])
        if verdict.verdict is Verdict.DIFFERENT:
            return self._refutation(sizing, feeds, verdict.reason, _difference(expected, found))
        self._obstacle = verdict.reason
        return ClaimResult(Evidence.TESTED) if verdict.verdict is Verdict.SAME else None

    def _refutation(
        self, sizing: Sizing, feeds: Feeds, reason: str, difference: OutputDifference
    ) -> ClaimResult | None:
        if not self._fits_facts(sizing, feeds):
            self._obstacle = "the generated inputs contradict what inference knows of the whole model"
            return None
        shown = [f"{symbol} = {size}" for symbol, size in sizing.sizes.items() if symbol.name]
        shown += [_shown_feed(name, feeds[name], item.is_read) for name, item in self._claim.inputs.items()]
        kept = feeds if sizing.elements() <= _ELEMENT_BUDGET else None
        before, after = _shown_model(self._claim.before), _shown_model(self._claim.after)
        return ClaimResult(Evidence.REFUTED, reason, Counterexample(before, after, tuple(shown), difference, kept))

    def _fits_facts(self, sizing: Sizing, feeds: Feeds) -> bool:
        """Later nodes may force sizes to agree that these nodes alone would leave free."""
        self._first.run(feeds, recorder := ValueRecorder())
        results = {value.name: result for value, result in recorder.values.items()}
        sizes = dict(sizing.sizes)
        for value, facts in self._claim.facts.items():
            result = results.get(value.name)
            if isinstance(result, np.ndarray) and isinstance(facts.type, TensorType):
                if facts.type.shape is not None and not agrees(facts.type.shape, result.shape, sizes):
                    return False
                if facts.contents is not None and not agrees(facts.contents, list(map(int, result.flat)), sizes):
                    return False
        return True


def _is_empty(result: Any) -> bool:
    return all(map(_is_empty, result)) if isinstance(result, list) else getattr(result, "size", 1) == 0


def _has_same_bits(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype.kind == "f":
        bits = f"u{a.itemsize}"
        return (a.dtype, a.shape) == (b.dtype, b.shape) and bool(
            ((a.view(bits) == b.view(bits)) | ((a != a) & (b != b))).all()
        )
    return gap(a, b, Precision.EXACT).is_small


def _flips_zeros(expected: Sequence[Any], found: Sequence[Any]) -> bool:
    return any(zeros_of_another_sign(a, b).size for a, b in zip(expected, found, strict=True))


def _difference(expected: Sequence[Any], found: Sequence[Any]) -> OutputDifference:
    pairs = list(zip(expected, found, strict=True))
    if any(describe(a) != describe(b) for a, b in pairs):
        return OutputDifference.SHAPE
    only_zeros = _flips_zeros(expected, found) and all(gap(a, b).is_small for a, b in pairs)
    return OutputDifference.ZERO_SIGN if only_zeros else OutputDifference.VALUES


def _shown_feed(name: str, feed: Any, is_read: bool) -> str:
    if not is_read:
        return f"{name}: any {describe(feed)}"
    items = [*map(str, feed.flat[:_SHOWN_ELEMENTS]), *["..."] * (feed.size > _SHOWN_ELEMENTS)]
    return f"{name}: {describe(feed)} = [{', '.join(items)}]"


def _shown_model(model: Model) -> str:
    lines = str(model.graph).splitlines()
    hidden = len(lines) - _SHOWN_LINES
    return "\n".join([*lines[:_SHOWN_LINES], f"... and {hidden:,} more lines"] if hidden > 0 else lines)
