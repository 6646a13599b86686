"""A fuzzer's deterministic stage: every single edit, at every place of a case on which the pass fired.

Random mutations seldom reach the one attribute or constant that a condition deep in a large pattern is about.
"""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from graphopt.testing.case import Case
from graphopt.testing.generation.corpus import Feature
from graphopt.testing.generation.mutations import edited
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.single_edits import numbers, settings, variants, wiring
from graphopt.testing.generation.single_edits.seeds import Edit, Seed

_OF_STRUCTURE = settings.attributes, settings.integers, wiring.operand_shapes, wiring.transposes, variants.sizes
_ALL = (
    *(settings.attributes, settings.integers, settings.optional_slots, settings.sibling_operators),
    *(numbers.floats, numbers.pairs, numbers.computed),
    *(wiring.operands, wiring.operand_shapes, wiring.readers, wiring.transposes, wiring.hidden_shapes, wiring.branches),
    *(variants.types, variants.opsets, variants.sizes, variants.ranks),
)
_SECOND_ROUNDS = (
    (variants.equal_and_dynamic, _OF_STRUCTURE),
    (variants.narrow_floats, (numbers.floats, numbers.pairs)),
)
"""Other forms of a seed, and the edits that may show more there. The first form on which the pass fires is used."""


class SingleEdits:
    """Iterate over it for the cases, and tell it of each on which the pass was tested."""

    def __init__(self, rng: random.Random, scope: Scope) -> None:
        self._rng, self._scope = rng, scope
        self._hits: deque[Case] = deque()
        self._covered: set[Feature] = set()
        self._last_hit: Case | None = None
        self._tried: set[object] = set()
        self._postponed: list[tuple[Seed, Edit]] = []

    def note_hit(self, case: Case, features: Set[Feature]) -> None:
        """It will be edited if the pass did something new on it."""
        self._last_hit = case
        if not features <= self._covered:
            self._covered |= features
            self._hits.append(case)

    def __iter__(self) -> Iterator[Case]:
        while self._hits or self._postponed:
            if self._hits:
                yield from self._around(self._hits.popleft())
            elif case := self._apply(*self._postponed.pop(self._rng.randrange(len(self._postponed)))):
                yield case

    def _around(self, hit: Case) -> Iterator[Case]:
        seed = Seed(self._rng, hit, self._scope)
        yield from self._sweep(seed, _ALL, None)
        for forms, kinds in _SECOND_ROUNDS:
            for case in filter(None, (self._apply(seed, edit) for edit in forms(seed))):
                yield case
                if case is self._last_hit:
                    yield from self._sweep(Seed(self._rng, case, self._scope), kinds, forms)
                    break

    def _sweep(self, seed: Seed, kinds: Sequence[Callable[[Seed], Iterable[Edit]]], form: object) -> Iterator[Case]:
        """An edit that was made in the same surroundings before waits until all new ones are done."""
        for edit in [edit for kind in kinds for edit in kind(seed)]:
            if (form, edit.key) in self._tried:
                self._postponed.append((seed, edit))
            elif case := self._apply(seed, edit):
                yield case
                self._tried.add((form, edit.key))

    def _apply(self, seed: Seed, edit: Edit) -> Case | None:
        return self._scope.admitted(edited(seed.case, edit.apply, edit.tries))
