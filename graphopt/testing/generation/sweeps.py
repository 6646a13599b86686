"""Changes that are tried at every place in a case, since leaving them to chance misses too many common faults."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from graphopt.ir import DType
from graphopt.testing.case import Case
from graphopt.testing.generation.edges import PLAIN_TYPES, edge_numbers, swept_sizes
from graphopt.testing.generation.mutations import constants, edited, inputs, nodes, retyped
from graphopt.testing.generation.scope import Scope

Proposal: TypeAlias = Callable[[], Case | None]

_TYPES = (DType.INT32, DType.FLOAT16, DType.UINT8)
_USUAL_TYPES = (DType.FLOAT, DType.INT32, DType.INT64)
_PLACES = 8
_SIZE_GUESSES = 4
_BROADCASTS, _EDGES = 6, 4

_T = TypeVar("_T")


def other_types(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    return (functools.partial(retyped, rng, case, dtype, scope) for dtype in _TYPES)


def long_axes(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    for axis in _some(rng, inputs.axes_of(case)):
        edit = functools.partial(inputs.set_size, rng, place=axis, new=rng.choice(swept_sizes(scope)))
        yield functools.partial(edited, case, edit, _SIZE_GUESSES)


def second_consumers(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    for place in _some(rng, range(len(nodes.inner_values(case)))):
        yield functools.partial(edited, case, functools.partial(nodes.read_again, place=place))


def other_operands(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    for place in _some(rng, range(len(nodes.shared_uses(case)))):
        yield functools.partial(edited, case, functools.partial(nodes.read_other_numbers, place=place))


def equal_sizes(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    yield lambda: edited(case, lambda draft: inputs.equalize_sizes(rng, draft, scope), 2)


def broadcasts(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    yield from [lambda: edited(case, lambda draft: inputs.broadcast_operand(rng, draft, scope), 2)] * _BROADCASTS


def edge_constants(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    """Every edge of the type of its first constant, or a few if that type is a rare one."""
    for dtype in [value.dtype for value in constants.numeric_constants(case)[:1]]:
        numbers = edge_numbers(dtype)
        for number in numbers if dtype in _USUAL_TYPES else rng.sample(numbers, _EDGES):
            edit = functools.partial(constants.fill_constants, rng, dtype=dtype, number=number)
            yield functools.partial(edited, case, edit)


def other_settings(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    for place in _some(rng, range(len(nodes.slices_of(case)))):
        yield functools.partial(edited, case, functools.partial(nodes.reverse_slice, place=place))
    for place in _some(rng, range(len(nodes.attributes_of(case)))):
        yield functools.partial(edited, case, functools.partial(nodes.set_attribute, rng, place=place), 2)


def chains_of_types(rng: random.Random, template: Callable[[], Case], scope: Scope) -> Iterator[Proposal]:
    """From each type through each other one, and back."""

    def along(first: DType, second: DType) -> Case | None:
        return edited(template(), lambda draft: inputs.cast_along(rng, draft, scope, first, second))

    pairs = list(itertools.permutations(scope.types or PLAIN_TYPES, 2))
    return (functools.partial(along, *pair) for pair in rng.sample(pairs, len(pairs)))


def _some(rng: random.Random, places: Sequence[_T]) -> list[_T]:
    return rng.sample(places, min(len(places), _PLACES))
