"""A fuzzer's deterministic stage: every single edit, at every place of a case on which the pass fired.

Random mutations seldom reach the one attribute or constant that a condition deep in a large pattern is about.
"""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from graphopt.testing.case import Case
from graphopt.testing.generation.corpus import Feature
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.single_edits import bodies, numbers, settings, variants, wiring
from graphopt.testing.generation.single_edits.seeds import Edit, Seed, form_of

_OF_STRUCTURE = (
    settings.attributes,
    settings.integers,
    settings.equal_settings,
    settings.shifted_slices,
    wiring.operand_shapes,
    wiring.transposes,
    variants.sizes,
)
_OF_ONE_NODE = (
    *(settings.attributes, settings.integers, settings.optional_slots, settings.sibling_operators),
    *(numbers.floats, numbers.pairs, numbers.computed, wiring.operands, wiring.operand_shapes),
    *(variants.types, variants.opsets),
)
_FIRST = (
    *(settings.attributes, settings.integers, settings.optional_slots, settings.sibling_operators),
    *(numbers.computed, wiring.operands, wiring.operand_shapes, wiring.readers, wiring.transposes),
    *(wiring.hidden_shapes, wiring.hidden_sequences, bodies.branches, bodies.results),
    *(settings.equal_settings, settings.shifted_slices, variants.types, variants.opsets, variants.ranks),
)
_LATER = numbers.floats, numbers.pairs, wiring.new_nodes, variants.sizes
"""These are most of the edits, so they wait until every hit has had the first ones."""
_SHARE_OF_POSTPONED = 0.9
"""Of the turns, of which a postponed edit takes one and so does a whole variant."""
_SECOND_ROUNDS = (
    (variants.beginnings, (*_OF_STRUCTURE, numbers.computed, wiring.operands)),
    (variants.equal_and_dynamic, _OF_STRUCTURE),
    (variants.narrow_floats, (numbers.floats, numbers.pairs)),
)
"""Other forms of a seed, and the edits that may show more there. The first form on which the pass fires is used."""


class _Queue:
    """For each feature that no case taken from it has had, the smallest case that has it."""

    def __init__(self) -> None:
        self._waiting: dict[object, tuple[int, Case, Set[object]]] = {}
        self._done: set[object] = set()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def offer(self, case: Case, features: Set[object]) -> None:
        entry = sum(1 for _ in case.model.graph.walk()), case, features
        for feature in sorted(features - self._done, key=repr):
            if feature not in self._waiting or entry[0] < self._waiting[feature][0]:
                self._waiting[feature] = entry

    def pop(self) -> Case:
        _, case, features = next(iter(self._waiting.values()))
        self._done |= features
        self._waiting = {feature: entry for feature, entry in self._waiting.items() if feature not in features}
        return case


class SingleEdits:
    """Iterate over it for the cases, and tell it of each on which the pass was tested."""

    def __init__(self, rng: random.Random, scope: Scope, operators: Sequence[str]) -> None:
        self._rng, self._scope, self._operators = rng, scope, operators
        self._hits, self._variants = _Queue(), _Queue()
        """By the branches that they take, and by the forms of their nodes, which a first edit may have changed."""
        self._last_hit: Case | None = None
        self._tried: set[object] = set()
        self._postponed: list[tuple[Seed, Edit]] = []

    def note_hit(self, case: Case, features: Set[Feature]) -> None:
        """It will be edited if the pass did something new on it."""
        self._last_hit = case
        if case.model.graph.opset < 11 and any(node.op == "If" for node in case.model.graph.walk()):
            return  # its branches must agree in shape, and no run would show that an edit has broken that
        self._hits.offer(case, features)
        self._variants.offer(case, set(self._forms_in(case)))

    def _forms_in(self, case: Case) -> Iterator[object]:
        for node in case.model.graph.walk():
            if node.op in self._operators:
                yield form_of(node)
                sources = [value and value.producer and value.producer.op for value in node.inputs]
                yield from ((node.op, slot, op) for slot, op in enumerate(sources) if op in self._operators)

    def __iter__(self) -> Iterator[Case]:
        begun = deque[Seed]()
        while self._hits or begun or self._variants or self._postponed:
            if self._hits:
                begun.append(self._seed(self._hits.pop()))
                yield from self._sweep(begun[-1], _FIRST, None)
            elif begun:
                yield from self._finish(begun.popleft())
            elif self._variants and not (self._postponed and self._rng.random() < _SHARE_OF_POSTPONED):
                yield from self._sweep(self._seed(self._variants.pop()), _OF_ONE_NODE, None, postpones=False)
            elif case := self._apply(*self._postponed.pop(self._rng.randrange(len(self._postponed)))):
                yield case

    def _finish(self, seed: Seed) -> Iterator[Case]:
        yield from self._sweep(seed, _LATER, None)
        for forms, kinds in _SECOND_ROUNDS:
            for case in filter(None, (self._apply(seed, edit) for edit in forms(seed))):
                yield case
                if case is self._last_hit:
                    yield from self._sweep(self._seed(case), kinds, forms)
                    break

    def _sweep(
        self, seed: Seed, kinds: Sequence[Callable[[Seed], Iterable[Edit]]], form: object, *, postpones: bool = True
    ) -> Iterator[Case]:
        """An edit that was made in the same surroundings before waits until all new ones are done."""
        for edit in [edit for kind in kinds for edit in kind(seed)]:
            if (form, edit.key) in self._tried:
                self._postponed += [(seed, edit)] * postpones
            elif case := self._apply(seed, edit):
                yield case
                self._tried.add((form, edit.key))

    def _apply(self, seed: Seed, edit: Edit) -> Case | None:
        return self._scope.admitted(edit.apply(seed.case))

    def _seed(self, case: Case) -> Seed:
        return Seed(self._rng, case, self._scope, self._operators)
