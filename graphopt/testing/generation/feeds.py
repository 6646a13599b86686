"""Feeds for a small model that comes without any."""

from __future__ import annotations

import contextlib
import random

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Array, Dim, Model, TensorType, Value
from graphopt.ir.dims import label_of
from graphopt.ops.samplers.arrays import FLAVORS, Flavor, random_array
from graphopt.runtime.samples.feeds import FeedSampler
from graphopt.runtime.samples.values import Usage
from graphopt.testing.case import Case, settled
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.judges import Feeds, Judge

_TRIES = 3


def with_feeds(rng: random.Random, model: Model, scope: Scope = ANYTHING) -> Case | None:
    """The model, with its outputs declared again, on the first feeds found that it accepts."""
    if all(isinstance(value.declared, TensorType) for value in model.graph.inputs):
        for _ in range(_TRIES):
            case = settled(model, random_feeds(rng, model, scope))
            if case and any(np.size(item) for feeds in case.feeds for item in feeds.values() or [0]):
                return case
    with contextlib.suppress(GraphoptError):
        return settled(model, [FeedSampler(model).search(Judge(model, strict=True).run, 2, 4)])
    return None


def random_feeds(rng: random.Random, model: Model, scope: Scope = ANYTHING) -> list[Feeds]:
    """Axes of one name have one size. The model may refuse some of the sets."""
    common = scope.dynamic_sizes(rng) if rng.random() < 0.3 else None
    axes: dict[object, tuple[int, ...]] = {}

    def sizes(dim: Dim) -> tuple[int, ...]:
        if isinstance(dim, int):
            return (dim,) * len(FLAVORS) if dim >= 0 else common or scope.dynamic_sizes(rng)
        return axes.setdefault(label_of(dim) or dim, common or scope.dynamic_sizes(rng))

    feed_sets: list[Feeds] = [{} for _ in FLAVORS]
    for value in model.graph.inputs:
        if isinstance(value.declared, TensorType):
            shape = value.declared.shape
            columns = [sizes(dim) for dim in ([-1] * rng.randint(1, 3) if shape is None else shape)]
            for index, feeds in enumerate(feed_sets):
                if value.initializer is None or (index % 2 and value.declared.dtype.is_float):
                    feeds[value.name] = _contents(rng, value, [column[index] for column in columns], FLAVORS[index])
    return feed_sets


def _contents(rng: random.Random, value: Value, shape: list[int], flavor: Flavor) -> Array:
    assert isinstance(value.declared, TensorType)
    array = random_array(rng, value.declared.dtype, shape, flavor)
    if value.declared.dtype.is_integer and flavor is Flavor.ORDINARY:
        usage = Usage.of(value)
        if usage.bounds or usage.is_length or rng.random() < 0.3:  # an index or a size
            largest = (1 << value.declared.dtype.bits - 1) - 1
            bound = min(max(min(usage.bounds, default=4), 2), max(largest, 1))
            return np.asarray(np.abs(array) % bound).astype(array.dtype)
    return array
