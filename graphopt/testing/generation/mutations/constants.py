"""Mutations of constants."""

from __future__ import annotations

import random

import numpy as np

from graphopt.ir import DType, Tensor, TensorType, Value
from graphopt.ops.samplers.arrays import notable_array, random_array
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.edges import edge_numbers, near_mentioned
from graphopt.testing.generation.mutations.drafts import (
    feed_more,
    one_of,
    other_integers,
    tensor_inputs,
)
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.storage import fresh_name, make_overridable, stored_constants


def change_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    value = one_of(rng, [value for value in stored_constants(case.model) if value.constant and value.constant.size])
    old, roll = value.array, rng.random()
    assert old is not None
    if old.dtype.kind in "iu" and roll < 0.85:
        new = other_integers(rng, old)
    elif old.dtype.kind == "f" and roll < 0.4:
        with np.errstate(all="ignore"):
            new = np.asarray(old * rng.choice((-1, -1, 1.01, 0.999, 2, 1e4, 1e-4))).astype(old.dtype)
    elif roll < 0.6:
        new = old.copy()
        new.flat[rng.randrange(old.size)] = notable_array(rng, value.dtype, ())
    else:
        new = notable_array(rng, value.dtype, old.shape)
    case.model.graph.set_initializer(value, Tensor(new))


def push_constants_to_edges(rng: random.Random, case: Case, scope: Scope) -> None:
    """One or several of one type, at the ends of that type or near a number in the code under test."""
    constants = numeric_constants(case)
    first = one_of(rng, constants)
    alike = [value for value in constants if value.dtype is first.dtype and value is not first]
    for value in (first, *rng.sample(alike, min(len(alike), rng.choice((0, 1, 1, 2))))):
        number = near_mentioned(rng, scope, value.dtype) if rng.random() < 0.25 else None
        _fill(rng, case, value, rng.choice(edge_numbers(value.dtype)) if number is None else number, 0.6)
    feed_more(rng, case)


def fill_constants(rng: random.Random, case: Case, dtype: DType, number: float) -> None:
    """Up to three of this type."""
    alike = [value for value in numeric_constants(case) if value.dtype is dtype]
    for value in rng.sample(alike, min(len(alike), 2 if len(alike) < 3 else rng.randint(1, 3))):
        _fill(rng, case, value, number, 1)
    feed_more(rng, case)


def change_neutral_constants(case: Case) -> None:
    floats = [value for value in numeric_constants(case) if value.dtype.is_float]
    neutral = [
        (value, array) for value in floats if (array := value.array) is not None and np.isin(array, (0, 1)).all()
    ]
    if not neutral:
        raise Reject
    for value, array in neutral:
        case.model.graph.set_initializer(value, Tensor(np.full_like(array, 1.5)))


def numeric_constants(case: Case) -> list[Value]:
    return [value for value in stored_constants(case.model) if edge_numbers(value.dtype) and not _is_axis(value)]


def _fill(rng: random.Random, case: Case, value: Value, number: float, odds_of_all: float) -> None:
    assert value.array is not None
    new = value.array.copy()
    if new.size:
        with np.errstate(all="ignore"):
            new.flat[slice(None) if rng.random() < odds_of_all else rng.randrange(new.size)] = number
        case.model.graph.set_initializer(value, Tensor(new))


def _is_axis(value: Value) -> bool:
    """Or a shape. A huge one would only be refused."""
    uses = [(user, slot) for user in value.users for slot, other in enumerate(user.inputs) if other is value]
    parameters = [user.schema and user.schema.input(slot) for user, slot in uses]
    return any(parameter and parameter.name in ("axes", "axis", "shape", "pads", "split") for parameter in parameters)


def reshape_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    value = one_of(rng, stored_constants(case.model))
    old = value.array
    assert old is not None
    seen = [item.shape for item in case.feeds[0].values() if isinstance(item, np.ndarray)] or [()]
    like = rng.choice(seen)
    options = [(1, *old.shape), (*old.shape, 1), old.shape[1:], old.shape[::-1], (2, *old.shape)]
    options += [(1,) * (len(like) + 1), tuple(rng.choice((1, size)) for size in like), like[-1:]]
    shape = rng.choice(options)
    new = np.resize(old, shape)
    if value.dtype.is_float and new.size > old.size and rng.random() < 0.5:
        new = random_array(rng, value.dtype, shape)
    case.model.graph.set_initializer(value, Tensor(new))


def override_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    make_overridable(rng, case, one_of(rng, [value for value in stored_constants(case.model) if value.dtype.is_float]))


def feed_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    """Make a constant an input that holds the same, or the default of one that some feeds override."""
    value = one_of(rng, stored_constants(case.model))
    tensor, graph = value.initializer, case.model.graph
    assert tensor is not None
    declared, array = TensorType(tensor.dtype, tensor.shape), tensor.numpy()
    has_default = rng.random() < 0.4 and array.size and array.dtype.kind in "iu"
    new = graph.add_input(fresh_name(case, "x"), declared, tensor if has_default else None)
    graph.replace_uses(value, new)
    graph.remove_initializer(value)
    for feeds in case.feeds:
        feeds[new.name] = array
    if array.size and array.dtype.kind in "iu":
        case.feeds.append({**case.feeds[0], new.name: other_integers(rng, array)})


def freeze_input(rng: random.Random, case: Case, scope: Scope) -> None:
    inputs = [value for value, _ in tensor_inputs(case) if not value.is_output]
    value, graph = one_of(rng, inputs if len(inputs) > 1 else []), case.model.graph
    graph.replace_uses(value, graph.add_initializer(Tensor(case.feeds[0][value.name]), fresh_name(case, "c")))
    graph.remove_input(value)
