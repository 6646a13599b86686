"""Strategies for hypothesis."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphopt.errors import UsageError
from graphopt.rewrite import PatternRule
from graphopt.testing.case import Case
from graphopt.testing.generation.graphs import OPSETS, in_context, known_operators, random_case
from graphopt.testing.generation.mutations import mutated
from graphopt.testing.generation.patterns import pattern_case

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def cases(
    operators: Iterable[str] | None = None,
    *,
    opsets: Iterable[int] = OPSETS,
    max_steps: int = 10,
    rule: PatternRule | None = None,
) -> SearchStrategy[Case]:
    """A hypothesis strategy for valid models, each with several sets of feeds.

    Args:
        operators: draw from these alone. Nodes that compute their operands, such as a shape, come along.
        opsets: draw from these.
        max_steps: how many operators to draw at most.
        rule: give instances of this rule's pattern, near misses of them, and both with other nodes around.
    """
    from hypothesis import strategies as st

    names, versions = known_operators(operators), list(opsets)
    if not versions or max_steps < 1:
        raise UsageError("cases() needs at least one opset and one step")
    if rule is not None and not isinstance(rule, PatternRule):
        raise UsageError("`rule` is one that was made with @rule, since only that has a pattern")

    def from_pattern(seed: int, steps: list[int]) -> Case | None:
        assert rule is not None
        case = pattern_case(random.Random(seed), rule, names)
        for step in steps if case else ():
            assert case is not None
            rng = random.Random(step)
            case = (mutated(rng, case) if step % 2 else in_context(rng, case, names)) or case
        return case

    # Hypothesis draws only seeds, one for each step, and shrinks a case by dropping steps.
    seeds = st.integers(0, 2**32 - 1)
    if rule is not None:
        drawn = st.builds(from_pattern, seeds, st.lists(seeds, max_size=min(max_steps, 3)))
    else:
        steps = st.lists(seeds, min_size=1, max_size=max_steps, unique=True)
        drawn = st.builds(lambda seed, steps: random_case(seed, steps, names, versions), seeds, steps)
    return drawn.filter(lambda case: case is not None)  # type: ignore[return-value]
