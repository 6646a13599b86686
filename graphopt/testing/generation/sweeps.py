"""Changes that are tried at every place in a case, since leaving them to chance misses too many common faults."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from graphopt.ir import DType
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.edges import PLAIN_TYPES, edge_numbers, swept_sizes
from graphopt.testing.generation.mutations import constants, drafts, edited, inputs, nodes, retyped
from graphopt.testing.generation.scope import Scope

Proposal: TypeAlias = Callable[[], Case | None]

_TYPES = (DType.INT32, DType.FLOAT16, DType.UINT8)
_USUAL_TYPES = (DType.FLOAT, DType.INT32, DType.INT64)
_PLACES = 8
_SIZE_GUESSES = 4
_BROADCASTS, _EDGES = 10, 4

_END = 2**63 - 1
_SPANS = (1, -1, 1), (1, 5, 1), (-3, _END, 1), (0, _END, 2), (-1, -_END, -1), (_END, 0, -1)
_SLICED_SIZES = 8, 1, 0, 3

_T = TypeVar("_T")


def other_types(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    return (functools.partial(retyped, rng, case, dtype, scope) for dtype in _TYPES)


def integers(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    yield functools.partial(retyped, rng, case, DType.INT32, scope)


def long_axes(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    for axis in _some(rng, inputs.axes_of(case)):
        edit = functools.partial(inputs.set_size, rng, place=axis, new=rng.choice(swept_sizes(scope)))
        yield functools.partial(edited, case, edit, _SIZE_GUESSES)


def second_consumers(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    """A factor of 1 or a term of 0 would hide the fault, so each place is also tried with other numbers there."""
    for variant in filter(None, (case, edited(case, constants.change_neutral_constants))):
        for place in _some(rng, range(len(nodes.inner_values(variant)))):
            yield functools.partial(edited, variant, functools.partial(nodes.read_again, place=place))


def other_operands(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    for place in _some(rng, range(len(nodes.shared_uses(case)))):
        yield functools.partial(edited, case, functools.partial(nodes.read_other_numbers, place=place))


def other_sizes(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    yield lambda: edited(case, lambda draft: inputs.open_sizes(rng, draft, scope))
    yield lambda: edited(case, lambda draft: inputs.equalize_sizes(rng, draft, scope), 2)


def broadcasts(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    """The operands of element-wise operators first."""
    leaves = inputs.broadcast_leaves(case)
    options = [(place, how) for place in range(len(leaves)) for how in inputs.Broadcast]
    rng.shuffle(options)
    options.sort(key=lambda option: leaves[option[0]][0].op == "MatMul")
    for place, how in options[:_BROADCASTS]:
        yield functools.partial(edited, case, functools.partial(inputs.rebroadcast, rng, place=place, how=how))


def edge_constants(rng: random.Random, case: Case, scope: Scope) -> Iterator[Proposal]:
    """Every edge of the type of its data, or a few if that type is a rare one."""
    stored = {value.dtype for value in constants.numeric_constants(case)}
    for dtype in [declared.dtype for _, declared in drafts.tensor_inputs(case) if declared.dtype in stored][:1]:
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


def chains_of_slices(rng: random.Random, scope: Scope) -> Iterator[Proposal]:
    """Each kind of Slice after each other, along a dynamic axis."""

    def chain(*spans: tuple[int, int, int]) -> Case | None:
        b = ModelGenerator(rng, scope.opset(rng, 10), scope=scope)
        with contextlib.suppress(Reject):
            value = b.input(rng.choice(scope.dtypes([DType.FLOAT], DType)), [_SLICED_SIZES])
            for start, end, step in spans:
                value = b.add("Slice", value, starts=[start], ends=[end], axes=[0], steps=[step])
            return b.finish([value])
        return None

    return (functools.partial(chain, *pair) for pair in itertools.product(_SPANS, repeat=2))


def _some(rng: random.Random, places: Sequence[_T]) -> list[_T]:
    return rng.sample(places, min(len(places), _PLACES))
