"""Strategies for hypothesis."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from graphopt.errors import UsageError
from graphopt.ir import DType
from graphopt.manager.target import TargetLike
from graphopt.rewrite import PatternRule
from graphopt.testing.case import Case
from graphopt.testing.generation.families import any_case
from graphopt.testing.generation.graphs import in_context
from graphopt.testing.generation.mutations import mutated
from graphopt.testing.generation.patterns import pattern_case
from graphopt.testing.generation.scope import Scope

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_TRIES = 8


def cases(
    operators: Iterable[str] | None = None,
    *,
    types: Iterable[DType | str] | None = None,
    sizes: Iterable[int] | None = None,
    opsets: Iterable[int] | None = None,
    families: Iterable[str] | None = None,
    without: Iterable[str] = (),
    target: TargetLike | None = None,
    max_steps: int = 10,
    rule: PatternRule | None = None,
) -> SearchStrategy[Case]:
    """A hypothesis strategy for valid models, each with several sets of feeds.

    Args:
        operators: draw from these alone. Nodes that compute their operands, such as a shape, come along.
        types, sizes, opsets, families, without: as for `check_pass`.
        target: give only models that are legal there.
        max_steps: how many operators to draw at most.
        rule: give instances of this rule's pattern, near misses of them, and both with other nodes around.
    """
    from hypothesis import strategies as st

    scope = Scope.of(
        operators=operators, types=types, sizes=sizes, opsets=opsets, families=families, without=without, target=target
    )
    if max_steps < 1:
        raise UsageError("cases() needs at least one step")
    if rule is not None and not isinstance(rule, PatternRule):
        raise UsageError("`rule` is one that was made with @rule, since only that has a pattern")

    def from_pattern(seed: int, steps: list[int]) -> Case | None:
        assert rule is not None
        case = _first_admitted(scope, seed, lambda seed: pattern_case(random.Random(seed), rule, scope))
        for step in steps if case else ():
            assert case is not None
            rng = random.Random(step)
            case = scope.admitted((mutated if step % 2 else in_context)(rng, case, scope)) or case
        return case

    def from_nothing(seed: int, steps: list[int]) -> Case | None:
        return _first_admitted(scope, seed, lambda seed: any_case(seed, steps, scope))

    # Hypothesis draws only seeds, one for each step, and shrinks a case by dropping steps.
    seeds = st.integers(0, 2**32 - 1)
    if rule is not None:
        drawn = st.builds(from_pattern, seeds, st.lists(seeds, max_size=min(max_steps, 3)))
    else:
        steps = st.lists(seeds, min_size=1, max_size=max_steps, unique=True)
        drawn = st.builds(from_nothing, seeds, steps)
    return drawn.filter(lambda case: case is not None)  # type: ignore[return-value]


def _first_admitted(scope: Scope, seed: int, make: Callable[[int], Case | None]) -> Case | None:
    """Hypothesis gives up on a strategy that is filtered too often."""
    return next(filter(None, (scope.admitted(make(seed + (offset << 32))) for offset in range(_TRIES))), None)
