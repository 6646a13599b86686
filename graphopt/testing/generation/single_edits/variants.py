"""Single edits of a whole case: its element type, its opset, its sizes and its rank."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from graphopt.ir import DType
from graphopt.ir.dims import named
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case, prune
from graphopt.testing.generation.edges import PLAIN_TYPES
from graphopt.testing.generation.feeds import random_feeds
from graphopt.testing.generation.mutations import inputs, nodes
from graphopt.testing.generation.mutations.drafts import feed_anew, tensor_inputs
from graphopt.testing.generation.resizing import data_shapes, drop_axis, drop_axis_from_settings
from graphopt.testing.generation.single_edits.feeding import feed_louder, feed_thresholds
from graphopt.testing.generation.single_edits.seeds import Edit, Seed, edit

_TYPES = DType.FLOAT, DType.FLOAT16, DType.BFLOAT16, DType.DOUBLE, DType.INT64, DType.INT32, DType.UINT8, DType.BOOL
_OPSETS = 7, 9, 10, 11, 12, 13, 18, 20, 23
_GUESSES = 4


def types(seed: Seed) -> Iterator[Edit]:
    for old in dict.fromkeys(declared.dtype for _, declared in tensor_inputs(seed.case)):
        for new in seed.scope.types or _TYPES:
            if new is not old and old in PLAIN_TYPES:
                yield edit((seed.key, old, new), _retype, seed, old, new)


def narrow_floats(seed: Seed) -> Iterator[Edit]:
    if any(declared.dtype is DType.FLOAT for _, declared in tensor_inputs(seed.case)):
        yield edit(None, _retype, seed, DType.FLOAT, DType.FLOAT16)


def _retype(draft: Case, seed: Seed, old: DType, new: DType) -> None:
    inputs.replace_type(seed.rng, draft, seed.scope, old, new)
    feed_louder(draft)
    feed_thresholds(draft)


def opsets(seed: Seed) -> Iterator[Edit]:
    for opset in seed.scope.opsets or _OPSETS:
        yield edit((seed.key, opset), nodes.set_opset, opset)


def sizes(seed: Seed) -> Iterator[Edit]:
    """An axis of an input is dynamic, or has the size 0 or 1 or one more."""
    shapes = list(data_shapes(seed.case))
    for place in inputs.axes_of(seed.case):
        if shapes[place.tensor].is_input:
            yield edit((seed.key, place), _open_axis, seed, place)
            for new in {0, 1, place.size + 1} - {place.size}:
                yield edit((seed.key, place, new), _set_size, seed, place, new, tries=_GUESSES)


def _set_size(draft: Case, seed: Seed, place: inputs.Axis, new: int) -> None:
    inputs.set_size(seed.rng, draft, place, new)


def _open_axis(draft: Case, seed: Seed, place: inputs.Axis) -> None:
    """It is fed with its old size, and with those that broadcast or leave nothing."""
    value = list(data_shapes(draft))[place.tensor]
    declared = dict(tensor_inputs(draft)).get(value)
    if declared is None or declared.shape is None:
        raise Reject
    dims = declared.shape
    value.declared = replace(declared, shape=(*dims[: place.axis], named("Open"), *dims[place.axis + 1 :]))
    first = draft.feeds[0]
    for positions in ([0], [], [0, *range(place.size)]):
        draft.feeds.append({**first, value.name: first[value.name].take(positions, place.axis)})


def ranks(seed: Seed) -> Iterator[Edit]:
    rank = max(map(len, data_shapes(seed.case).values()), default=0)
    for axis in range(-rank, 0):
        yield edit((seed.key, axis), _drop_axis, rank, axis)
    yield edit(seed.key, _add_axis, seed)


def _drop_axis(draft: Case, rank: int, axis: int) -> None:
    drop_axis(draft, list(data_shapes(draft)), axis, 0)
    drop_axis_from_settings(draft, rank, axis)


def _add_axis(draft: Case, seed: Seed) -> None:
    for value, declared in tensor_inputs(draft):
        if declared.shape:
            value.declared = replace(declared, shape=(2, *declared.shape))
    feed_anew(seed.rng, draft, seed.scope)


def beginnings(seed: Seed) -> Iterator[Edit]:
    """Without its last nodes, which may refuse a result of another shape. The shortest comes first."""
    for count in range(1, len(seed.case.model.graph)):
        yield edit(None, _keep_first, count)


def _keep_first(draft: Case, count: int) -> None:
    graph = draft.model.graph
    kept = graph.nodes[:count]
    results = [value for node in kept for value in node.outputs if value.name]
    graph.set_outputs([value for value in results if not any(user in kept for user in value.users)])
    prune(draft.model)


def equal_and_dynamic(seed: Seed) -> Iterator[Edit]:
    """With equal sizes, a node still runs if it takes one axis for another. With dynamic ones, no shape tells."""
    for equal in (True, True, False):
        for opened in (math.inf, 2, 1, 0):
            if equal or opened:
                yield edit(None, _equalize_and_open, seed, equal, opened, tries=2)


def _equalize_and_open(draft: Case, seed: Seed, equal: bool, opened: float) -> None:
    if equal:
        inputs.equalize_sizes(seed.rng, draft, seed.scope)
    for value, declared in tensor_inputs(draft):
        dims = enumerate(declared.shape or ())
        shape = [named(f"D{dim}") if isinstance(dim, int) and dim > 1 and axis < opened else dim for axis, dim in dims]
        value.declared = declared if declared.shape is None else replace(declared, shape=tuple(shape))
    if opened:
        draft.feeds[2:] = random_feeds(seed.rng, draft.model, seed.scope)
