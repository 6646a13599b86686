"""Mutations of types, shapes and feeds."""

from __future__ import annotations

import enum
import random
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import DType, Node, Tensor, TensorType
from graphopt.ir.dims import named
from graphopt.ir.traits import Trait
from graphopt.ops.samplers.arrays import FLAVORS, random_array
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.edges import PLAIN_TYPES, edge_size, steps_of_magnitude
from graphopt.testing.generation.feeds import random_feeds
from graphopt.testing.generation.mutations.drafts import (
    feed_anew,
    first_results,
    one_of,
    tensor_inputs,
)
from graphopt.testing.generation.resizing import data_shapes, renumber, resize
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.storage import fresh_name, stored_constants

_SHORT = 12
_DTYPES = (DType.FLOAT, DType.FLOAT16, DType.FLOAT16, DType.DOUBLE, DType.INT32, DType.INT32, DType.INT64, DType.UINT8)


def change_type(rng: random.Random, case: Case, scope: Scope, new: DType | None = None) -> None:
    old = one_of(rng, tensor_inputs(case))[1].dtype
    replace_type(rng, case, scope, old, new or rng.choice(scope.types or (*_DTYPES, *_DTYPES, *PLAIN_TYPES)))


def replace_type(rng: random.Random, case: Case, scope: Scope, old: DType, new: DType) -> None:
    for value, declared in tensor_inputs(case):
        value.declared = replace(declared, dtype=new) if declared.dtype is old else declared
    for value in stored_constants(case.model):
        if value.dtype is old and value.array is not None and old is not DType.STRING:
            with np.errstate(all="ignore"):
                case.model.graph.set_initializer(value, Tensor(value.array.astype(new.numpy)))
    feed_anew(rng, case, scope)


def change_shape(rng: random.Random, case: Case, scope: Scope) -> None:
    """Give an axis another size or none, in one input or wherever that size occurs. Or change a rank."""
    inputs = [(value, declared) for value, declared in tensor_inputs(case) if declared.shape is not None]
    chosen, declared = one_of(rng, inputs)
    shape, everywhere = declared.shape or (), rng.random() < 0.5
    new = rng.choice((1, 1, 2, 3, 4, 5, named("N"), named("M"), named("K"), *shape))
    if not shape or rng.random() < 0.25:
        longer = rng.random() < 0.6
        for value, other in inputs if everywhere else [(chosen, declared)]:
            value.declared = replace(other, shape=(new, *(other.shape or ())) if longer else (other.shape or ())[1:])
    elif everywhere:
        old = rng.choice(shape)
        for value, other in inputs:
            value.declared = replace(other, shape=tuple(new if dim == old else dim for dim in other.shape or ()))
    else:
        axis = rng.randrange(len(shape))
        chosen.declared = replace(declared, shape=(*shape[:axis], new, *shape[axis + 1 :]))
    feed_anew(rng, case, scope)


def enlarge(rng: random.Random, case: Case, scope: Scope) -> None:
    """Give an axis a size at which code tends to go wrong. Rather one that is long already, since that may matter."""
    places = axes_of(case)
    place = one_of(rng, places + [place for place in places if place.size > _SHORT] * 4)
    is_near = rng.random() < (0.4 if place.size > _SHORT else 0.15) and scope.sizes is None
    new = place.size + rng.choice((-1, 1, place.size)) if is_near else edge_size(rng, scope)
    set_size(rng, case, place, new)


def equalize_sizes(rng: random.Random, case: Case, scope: Scope) -> None:
    """Where axes are equally long, a node still runs if another mutation makes it take one for the other."""
    sizes = sorted({place.size for place in axes_of(case)} - {1})
    new = one_of(rng, sizes[:2] if len(sizes) > 1 else [])
    for old in (size for size in sizes if size != new):
        shapes = data_shapes(case).items()
        axes = {value: [axis for axis, size in enumerate(shape) if size == old] for value, shape in shapes}
        resize(case, axes, old, [position % old for position in range(new)])
        if rng.random() < 0.5:
            renumber(case, old, new)


def open_sizes(rng: random.Random, case: Case, scope: Scope) -> None:
    """Make fixed axes dynamic. The engine refuses a rewrite that changes a known shape, which hides many faults."""
    inputs = [(value, declared) for value, declared in tensor_inputs(case) if declared.shape]
    sizes = sorted({dim for _, declared in inputs for dim in declared.shape or () if isinstance(dim, int)})
    opened = sizes if rng.random() < 0.5 else [one_of(rng, sizes)]
    for value, declared in inputs:
        shape = tuple(named(f"D{dim}") if dim in opened else dim for dim in declared.shape or ())
        value.declared = replace(declared, shape=shape)
    case.feeds[2:] = random_feeds(rng, case.model, scope)


class Axis(NamedTuple):
    tensor: int
    """Its position in `data_shapes`, which a copy of the case shares."""
    axis: int
    size: int


def axes_of(case: Case) -> list[Axis]:
    shapes = enumerate(data_shapes(case).values())
    return [Axis(index, axis, size) for index, shape in shapes for axis, size in enumerate(shape) if size]


def set_size(rng: random.Random, case: Case, place: Axis, new: int) -> None:
    """Which other axes have to match it is a guess: none, all of that size, or one of them in each tensor."""
    shapes, old, roll = data_shapes(case), place.size, rng.random()
    chosen = list(shapes)[place.tensor]
    axes = {value: [axis for axis, size in enumerate(shape) if size == old] for value, shape in shapes.items()}
    if roll < 0.25:
        axes = {chosen: [place.axis]}
    elif roll < 0.65 or old == 1 or (new > _SHORT and any(len(found) > 1 for found in axes.values())):
        for value, found in axes.items():
            aligned = place.axis - len(shapes[chosen]) + len(shapes[value])
            is_aligned = aligned in found and (value is chosen or rng.random() < 0.7)
            axes[value] = [aligned] if is_aligned else rng.sample(found, min(len(found), old > 1))
    resize(case, axes, old, [*range(old), *rng.choices(range(old), k=new)][:new])
    if old > 1 and new and rng.random() < 0.6:
        renumber(case, old, new)
    for value, declared in tensor_inputs(case):
        for index, feeds in enumerate(case.feeds):
            if declared.dtype.is_float and value.name in feeds:
                flavor = FLAVORS[index % len(FLAVORS)]
                feeds[value.name] = random_array(rng, declared.dtype, feeds[value.name].shape, flavor)
    case.feeds[len(FLAVORS) :] = [{name: _with_peak_at_end(item) for name, item in case.feeds[0].items()}]


def _with_peak_at_end(item: Any) -> Any:
    """So that the result depends on the last element, whatever the others hold."""
    if isinstance(item, np.ndarray) and item.size > _SHORT and item.dtype.kind in "iuf":
        item = item.copy()
        item.flat[-1] = 20
    return item


def broadcast_leaves(case: Case) -> list[tuple[Node, int]]:
    """The inputs and constants of operators that broadcast, each as a node and a slot."""
    graph = case.model.graph
    nodes = [node for node in graph if Trait.BROADCASTING in node.traits or node.op in ("Gemm", "MatMul", "PRelu")]
    return [(node, slot) for node in nodes for slot, value in enumerate(node.inputs) if value and not value.producer]


def broadcast_operand(rng: random.Random, case: Case, scope: Scope) -> None:
    rebroadcast(rng, case, one_of(rng, range(len(broadcast_leaves(case)))), rng.choice(list(Broadcast)))


class Broadcast(enum.Enum):
    """How an operand lies against the result."""

    HIGHER_RANK = enum.auto()
    LAST_AXIS = enum.auto()
    ONE_AXIS = enum.auto()
    SOME_AXES = enum.auto()
    ENLARGING = enum.auto()


def rebroadcast(rng: random.Random, case: Case, place: int, how: Broadcast) -> None:
    graph, (node, slot), results = case.model.graph, broadcast_leaves(case)[place], first_results(case)
    old = node.inputs[slot]
    if old is None or old not in results or node.output not in results:
        raise Reject
    array, whole = results[old], results[node.output].shape
    matrix = array.shape[-2:] if node.op == "MatMul" else ()
    own, whole = array.shape[: array.ndim - len(matrix)], whole[: max(len(whole) - len(matrix), 0)]
    axis = rng.randrange(len(whole) or 1)
    stretched = tuple(3 if size == 1 else rng.choice((1, size)) for size in whole)
    shapes = {
        Broadcast.HIGHER_RANK: (*[1] * (len(whole) + 1 - len(own)), *own),
        Broadcast.LAST_AXIS: whole[-1:],
        Broadcast.ONE_AXIS: (*whole[axis : axis + 1], *[1] * len(whole[axis + 1 :])),
        Broadcast.SOME_AXES: tuple(rng.choice((1, size, size)) for size in whole),
        Broadcast.ENLARGING: stretched if 1 in whole and rng.random() < 0.7 else (2, *stretched),
    }
    shape, dtype = (*shapes[how], *matrix), DType.of(array.dtype)
    if shape == array.shape:
        raise Reject
    if old.is_input:
        new = graph.add_input(fresh_name(case, "x"), TensorType(dtype, shape))
        for index, feeds in enumerate(case.feeds):
            feeds[new.name] = random_array(rng, dtype, shape, FLAVORS[index % len(FLAVORS)])
    else:
        contents = np.resize(array, shape)
        if dtype.is_float and contents.size > array.size and rng.random() < 0.6:  # other numbers of the same signs
            with np.errstate(all="ignore"):
                contents = (contents * np.resize((1, 1.5, 0.75, 2, 1.25), shape)).astype(array.dtype)
        new = graph.add_initializer(Tensor(contents), fresh_name(case, "c"))
    graph.set_input(node, slot, new)


def feed_steps_of_magnitude(rng: random.Random, case: Case, scope: Scope) -> None:
    """More sets of feeds, with numbers that narrower types cannot hold.

    Floats get them only if something casts. So does float16 in a little plain arithmetic: a layer or a longer formula
    would overflow on them in any form.
    """
    nodes = list(case.model.graph.walk())
    casts = any(node.op in ("Cast", "CastLike") for node in nodes)
    is_plain = len(nodes) <= 3 and all(Trait.PLAIN_ARITHMETIC in node.traits for node in nodes)

    def is_at_risk(dtype: DType) -> bool:
        return dtype.is_integer or casts or (dtype is DType.FLOAT16 and is_plain)

    inputs = [(value, declared.dtype) for value, declared in tensor_inputs(case) if is_at_risk(declared.dtype)]
    value, dtype = one_of(rng, inputs)
    first = case.feeds[0]
    case.feeds[4:] = [
        {**first, value.name: np.resize(step, first[value.name].shape)} for step in steps_of_magnitude(dtype)
    ]


def cast_along(rng: random.Random, case: Case, scope: Scope, first: DType, second: DType) -> None:
    """Give the inputs one type, the first Cast another, and any further one the first again."""
    graph = case.model.graph
    change_type(rng, case, scope, first)
    for index, node in enumerate(node for node in graph.walk() if node.op == "Cast"):
        graph.set_attributes(node, {"to": int(first if index else second)})
    feed_steps_of_magnitude(rng, case, scope)
