"""Proposes cases for a tool whose rules are unknown, and learns them from what it changes."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.ir import Tensor
from graphopt.ops.samplers.arrays import Flavor, random_array
from graphopt.testing.case import Case, settled
from graphopt.testing.generation.graphs import chain_case, in_context, some_operators
from graphopt.testing.generation.mutations import mutated
from graphopt.testing.generation.recipes import sampled_operators
from graphopt.testing.generation.scope import Family, Scope
from graphopt.testing.generation.search import Search
from graphopt.testing.generation.storage import stored_constants
from graphopt.testing.transforms.changes import OperatorChange, operator_counts

_KEPT_CASES = 4
_LARGEST_KEPT = 4
"""Nodes beyond the largest example. In a larger model several rewrites mix, and a mutation seldom bears on one."""


@dataclass
class _Seeds:
    """Small cases to which the tool made the same change."""

    cases: list[Case] = field(default_factory=list)
    uses: int = 0


class ToolSearch:
    """Short chains of operators reveal the tool's rewrites. Each that shows gets an even share of near misses."""

    def __init__(self, rng: random.Random, examples: Sequence[Case], scope: Scope) -> None:
        self._rng, self._scope = rng, scope
        self._whole_graphs = Search(rng, [], examples, scope)
        self._size_limit = max((len(example.model.graph) for example in examples), default=0) + _LARGEST_KEPT
        self._corpus: dict[OperatorChange, _Seeds] = {}
        self._to_repeat: list[str] = []

    def propose(self) -> Case | None:
        roll = self._rng.random()
        if roll < 0.5 and self._corpus:
            return self._scope.admitted(self._near_miss())
        if roll < 0.85 and Family.RANDOM in self._scope.families:
            return self._scope.admitted(chain_case(self._rng, self._some_chain(), self._scope))
        return self._whole_graphs.propose()

    def note_change(self, case: Case, change: OperatorChange) -> None:
        if change and operator_counts(case.model).total() <= self._size_limit:
            rewrite = change._replace(added=change.added - {"Identity"})  # it only keeps the name of an output
            cases = self._corpus.setdefault(rewrite, _Seeds()).cases
            cases.append(case)
            cases.sort(key=lambda each: (operator_counts(each.model).total(), self._rng.random()))
            del cases[_KEPT_CASES:]

    def _some_chain(self) -> list[str]:
        """Half are an operator twice, which optimizers like to merge. Those come in turn, so that none is missed."""
        rng, given = self._rng, self._scope.operators
        if rng.random() < 0.5:
            return rng.choices(given or some_operators(rng), k=rng.choice((2, 2, 3)))
        if not self._to_repeat:
            self._to_repeat = rng.sample(names := given or sampled_operators(), len(names))
        return [self._to_repeat.pop()] * 2

    def _near_miss(self) -> Case | None:
        """A change of few operators is likely one rewrite, and a longer one several that are known already."""
        rng, scope = self._rng, self._scope
        _, seeds = min(self._corpus.items(), key=lambda item: item[1].uses * (len(item[0].removed) or 1) ** 4)
        seeds.uses += 1
        case, roll = rng.choice(seeds.cases), rng.random()
        operators = [node.op for node in case.model.graph if node.op != "Constant"]
        if roll < 0.35 and (redrawn := _with_other_scalars(rng, case)):
            return redrawn
        if roll < 0.55 and operators and set(operators).issubset(sampled_operators()):
            return chain_case(rng, operators, scope)
        return in_context(rng, case, scope) if roll > 0.92 else mutated(rng, case, scope)


def _with_other_scalars(rng: random.Random, case: Case) -> Case | None:
    """All at once, and small: a merge of two nodes often depends on the order or the signs of their constants."""
    model = case.model.copy()
    scalars = [value for value in stored_constants(model) if value.constant and value.constant.size == 1]
    for value in scalars:
        assert value.constant is not None
        number = random_array(rng, value.constant.dtype, value.constant.shape, Flavor.WHOLE)
        model.graph.set_initializer(value, Tensor(number))
    return settled(model, case.feeds) if scalars else None
