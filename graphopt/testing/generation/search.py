"""Proposes cases for some passes, and learns from those on which they fire."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Sequence

from graphopt.ir import DType
from graphopt.manager import Pass
from graphopt.rewrite import PatternRule
from graphopt.rewrite.rules import NodeRule
from graphopt.testing.case import Case
from graphopt.testing.generation.graphs import in_context, random_case, some_operators
from graphopt.testing.generation.mutations import mutated, retyped
from graphopt.testing.generation.patterns import pattern_case
from graphopt.testing.generation.recipes import sampled_operators
from graphopt.testing.generation.scope import Scope

_KEPT_HITS = 40
_LARGEST_KEPT = 6
"""Nodes beyond the largest example. Keeping ever larger cases would slow the search and dilute its mutations."""

_SWEPT_TYPES = (DType.INT32, DType.FLOAT16, DType.UINT8)
_SWEEPS = 5
"""So many hits with the same operators are tried in each of those types, since a forgotten type is a common fault."""


class Search:
    """Random graphs seldom hold a given pattern, so most proposals are near a case on which a pass has fired."""

    def __init__(self, rng: random.Random, passes: Sequence[Pass], examples: Sequence[Case], scope: Scope) -> None:
        parts = [part for item in passes for part in item.walk()]
        self._rng, self._examples, self._scope = rng, list(examples), scope
        self._rules = [part for part in parts if isinstance(part, PatternRule)]
        roots = {op for part in parts if isinstance(part, NodeRule) for op in part.ops}
        roots.update(op for rule in self._rules for root in rule.matcher.roots for op in root.ops)
        self._roots = sorted(roots.intersection(sampled_operators()))
        self._hits: list[Case] = []
        self._swept: Counter[frozenset[str]] = Counter()
        self._queued: list[Case] = []
        self._retyping = False
        sizes = [len(example.model.graph) for example in examples]
        sizes += [len(set(rule.pattern.walk())) for rule in self._rules]
        self._size_limit = max(sizes, default=_LARGEST_KEPT) + _LARGEST_KEPT

    def propose(self) -> Case | None:
        return self._scope.admitted(self._draw())

    def _draw(self) -> Case | None:
        rng = self._rng
        self._retyping = bool(self._queued)
        if self._retyping:
            return self._queued.pop()
        sources: dict[Callable[[], Case | None], float] = {
            self._from_pattern: 4 * bool(self._rules),
            self._from_nothing: 0.5 if self._rules or self._examples else 4,
            lambda: self._near(rng.choice(self._examples)): 5 * bool(self._examples),
            lambda: self._near(rng.choice(self._hits)): min(len(self._hits), 3) * 2,
        }
        return rng.choices(list(sources), list(sources.values()))[0]()

    def note_hit(self, case: Case) -> None:
        if len(case.model.graph) > self._size_limit:
            return
        operators = frozenset(node.op for node in case.model.graph.walk()).intersection(self._roots)
        if not self._retyping and self._swept[operators] < _SWEEPS:
            self._swept[operators] += 1
            self._queued += filter(None, (retyped(self._rng, case, dtype, self._scope) for dtype in _SWEPT_TYPES))
        if len(self._hits) < _KEPT_HITS:
            self._hits.append(case)
        else:
            self._hits[self._rng.randrange(_KEPT_HITS)] = case

    def _from_pattern(self) -> Case | None:
        return pattern_case(self._rng, self._rng.choice(self._rules), self._scope)

    def _from_nothing(self) -> Case | None:
        rng = self._rng
        operators = self._scope.operators or some_operators(rng) + rng.sample(self._roots, min(len(self._roots), 2)) * 3
        steps = [rng.getrandbits(32) for _ in range(rng.randint(2, 8))]
        return random_case(rng.getrandbits(32), steps, operators, self._scope)

    def _near(self, case: Case) -> Case | None:
        if self._rng.random() < 0.15:
            return in_context(self._rng, case, self._scope)
        return mutated(self._rng, case, self._scope) or mutated(self._rng, case, self._scope)
