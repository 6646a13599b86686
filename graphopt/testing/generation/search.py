"""Proposes cases for some passes, and learns from those on which they fire or take a new branch."""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Sequence, Set
from dataclasses import replace

from graphopt.ir import TensorType
from graphopt.manager import Pass
from graphopt.rewrite import PatternRule
from graphopt.testing.case import Case
from graphopt.testing.generation import sweeps
from graphopt.testing.generation.corpus import Corpus, Feature
from graphopt.testing.generation.families import any_case
from graphopt.testing.generation.graphs import chain_case, in_context, redrawn, some_operators
from graphopt.testing.generation.mutations import mutated
from graphopt.testing.generation.patterns import pattern_case
from graphopt.testing.generation.scope import Family, Scope, axis_sizes
from graphopt.testing.generation.vocabulary import Vocabulary

_KEPT_HITS = 40
_LARGEST_KEPT = 6
"""Nodes beyond the largest example. Keeping ever larger cases would slow the search and dilute its mutations."""

_SWEEPS = sweeps.other_sizes, sweeps.second_consumers, sweeps.other_operands, sweeps.broadcasts, sweeps.long_axes
_SWEEPING_SHARE = 0.5
_SWEPT_HITS = (1, 2, 6, 25)
"""Spread out, since one hit is often a mutation of the one before."""
_SWEPT_NOVEL_HITS = 8
"""Of those that took a new branch."""
_RETYPED_HITS, _HITS_IN_INTEGERS = 3, 12
"""Of those with the same operators."""
_MISSES_PER_SWEEP = 60

_FEW_OPERATORS = 12
"""A pass that mentions no more than so many is about each of them."""


class Search:
    """Random graphs seldom hold a given pattern, so most proposals are near a case that has shown something."""

    def __init__(self, rng: random.Random, passes: Sequence[Pass], examples: Sequence[Case], scope: Scope) -> None:
        self.vocabulary, self.corpus = Vocabulary.of(passes), Corpus(rng)
        sizes = {size for example in examples for feeds in example.feeds for size in axis_sizes(feeds)}
        self.scope = replace(scope, numbers=sorted({*self.vocabulary.numbers, *sizes} - {0, 1}))
        self.rng, self._examples = rng, list(examples)
        self._rules = [part for item in passes for part in item.walk() if isinstance(part, PatternRule)]
        self._hits: list[Case] = []
        self._casting: list[Case] = []
        self._retyped: Counter[frozenset[str]] = Counter()
        self._swept: dict[frozenset[Feature], int] = {}
        """By type: the nodes of the smallest hit whose constants were swept. In a larger one most are bystanders."""
        self._queued: deque[sweeps.Proposal] = deque()
        self._is_sweeping = self._has_chained_slices = False
        self._proposals = self._novel_hits = 0
        nodes = [len(example.model.graph) for example in examples]
        nodes += [len(set(rule.pattern.walk())) for rule in self._rules]
        self._size_limit = max(nodes, default=_LARGEST_KEPT) + _LARGEST_KEPT

    @property
    def starts_from_nothing(self) -> bool:
        """Whether it has neither a pattern nor an example."""
        return not (self._rules or self._examples)

    def is_small_enough(self, case: Case) -> bool:
        return len(case.model.graph) <= self._size_limit

    def propose(self) -> Case | None:
        rng = self.rng
        self._proposals += 1
        if self.corpus and not self._hits and not self._proposals % _MISSES_PER_SWEEP:
            closest = self.corpus.pick()
            for sweep in (sweeps.long_axes, sweeps.broadcasts, sweeps.other_types):
                self._queued += sweep(rng, closest, self.scope)
        self._is_sweeping = bool(self._queued) and rng.random() < _SWEEPING_SHARE
        if self._is_sweeping:
            return self.scope.admitted(self._queued.popleft()())
        sources: dict[sweeps.Proposal, float] = {
            self._from_pattern: 4 * bool(self._rules),
            self._from_nothing: 0.5 if not self.starts_from_nothing else 1.5 if self._hits and self.corpus else 4,
            lambda: self._near(rng.choice(self._examples)): 4 * bool(self._examples),
            lambda: self._near(rng.choice(self._hits)): min(len(self._hits), 2) * 2,
            lambda: self._near(self.corpus.pick()): 5 * bool(self.corpus),
        }
        return self.scope.admitted(rng.choices(list(sources), list(sources.values()))[0]())

    def note_features(self, case: Case, features: Set[Feature], *, fired: bool) -> None:
        """What the pass did on a case, such as the branches that it took."""
        if self.is_small_enough(case):
            if fired and self._novel_hits < _SWEPT_NOVEL_HITS and self.corpus.unseen(features, fired=True):
                self._novel_hits += 1
                self._queued += sweeps.other_settings(self.rng, case, self.scope)
            named = (
                " ".join(sorted(self._operators_of(case))) if len(self.vocabulary.operators) <= _FEW_OPERATORS else ""
            )
            self.corpus.add(case, features | _type_features(case, named) if fired else features, fired=fired)

    def note_hit(self, case: Case) -> None:
        if not self.is_small_enough(case):
            return
        self._queue_sweeps(case)
        if len(self._hits) < _KEPT_HITS:
            self._hits.append(case)
        else:
            self._hits[self.rng.randrange(_KEPT_HITS)] = case

    def _queue_sweeps(self, case: Case) -> None:
        rng, scope, graph, mentioned = self.rng, self.scope, case.model.graph, self.vocabulary.operators
        kind = frozenset(_type_features(case))
        if len(graph) < self._swept.get(kind, self._size_limit + 1) and (
            edges := list(sweeps.edge_constants(rng, case, scope))
        ):
            self._swept[kind] = len(graph)
            self._queued += edges
        if self._is_sweeping and self._hits:
            return
        operators = self._operators_of(case)
        self._retyped[operators] += 1
        if self._retyped[operators] <= _RETYPED_HITS:
            self._queued += sweeps.other_types(rng, case, scope)
        elif self._retyped[operators] <= _HITS_IN_INTEGERS:
            self._queued += sweeps.integers(rng, case, scope)
        if self._retyped.total() in _SWEPT_HITS:
            for sweep in _SWEEPS:
                self._queued += sweep(rng, case, scope)
        if len(mentioned) <= _FEW_OPERATORS:
            self._queue_chains(case)

    def _operators_of(self, case: Case) -> frozenset[str]:
        """Those that the pass mentions."""
        return frozenset(node.op for node in case.model.graph.walk()).intersection(self.vocabulary.operators)

    def _queue_chains(self, case: Case) -> None:
        """For a pass that is about Casts, or about a Slice of a Slice."""
        graph, mentioned = case.model.graph, self.vocabulary.operators
        if "Cast" in mentioned and any(user.op == "Cast" for value in graph.inputs[:1] for user in value.users):
            if not self._casting:
                self._queued += sweeps.chains_of_types(self.rng, self._plainest_casting, self.scope)
            self._casting.append(case)
        slices_twice = any(node.op == user.op == "Slice" for node in graph for user in node.output.users)
        if "Slice" in mentioned and slices_twice and not self._has_chained_slices:
            self._has_chained_slices = True
            self._queued += sweeps.chains_of_slices(self.rng, self.scope)

    def _plainest_casting(self) -> Case:
        return min(self._casting, key=lambda case: len(list(case.model.graph.walk())))

    def _from_pattern(self) -> Case | None:
        return pattern_case(self.rng, self.rng.choice(self._rules), self.scope)

    def _from_nothing(self) -> Case | None:
        rng, mentioned = self.rng, self.vocabulary.operators
        favored = rng.sample(mentioned, min(len(mentioned), rng.randint(2, 4)))
        if favored and Family.RANDOM in self.scope.families and rng.random() < 0.6:
            chain = rng.choices(favored, k=rng.randint(2, 3)) if rng.random() < 0.4 else favored[: rng.randint(2, 4)]
            chain += rng.choice(([], ["Neg"], ["Identity"]))  # many passes leave the outputs alone
            if set(chain).issubset(self.scope.operators or chain):
                return chain_case(rng, chain, self.scope)
        others = [] if favored and rng.random() < 0.4 else some_operators(rng)
        steps = [rng.getrandbits(32) for _ in range(rng.randint(2, 8))]
        return any_case(rng.getrandbits(32), steps, self.scope, self.scope.operators or others + favored * 3)

    def _near(self, case: Case) -> Case | None:
        rng, scope, roll = self.rng, self.scope, self.rng.random()
        if roll < 0.1:
            return in_context(rng, case, scope)
        if roll < 0.28:
            return redrawn(rng, case, scope, self.vocabulary.operators)
        return mutated(rng, case, scope) or mutated(rng, case, scope)


def _type_features(case: Case, label: str = "") -> set[Feature]:
    """The type of the first input. All signed integers count as one, and so do all unsigned ones."""
    declared = [value.declared for value in case.model.graph.inputs[:1]]
    dtypes = [item.dtype for item in declared if isinstance(item, TensorType)]
    return {(label, 0, dtype.is_unsigned) if dtype.is_integer else (label, dtype, 0) for dtype in dtypes}
