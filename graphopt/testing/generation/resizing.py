"""Gives axes another size, or takes one out, in a model's inputs, feeds, constants and settings together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphopt.ir import Array, DType, Model, Tensor, TensorType, Value
from graphopt.ir.traits import Trait
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.storage import stored_constants

_MAX_ELEMENTS = 1 << 15
_SIZE_ATTRIBUTES = ("group", "split", "ends", "hidden_size")


def data_shapes(case: Case) -> dict[Value, tuple[int, ...]]:
    """Of the inputs in the first set of feeds, and of the constants that are no settings."""
    shapes = {value: value.initializer.shape for value in _data_constants(case.model) if value.initializer}
    for value in case.model.graph.inputs:
        fed = case.feeds[0].get(value.name, value.initializer and value.initializer.numpy())
        if isinstance(fed, np.ndarray) and isinstance(value.declared, TensorType):
            shapes[value] = fed.shape
    return shapes


def resize(case: Case, axes: dict[Value, list[int]], old: int, positions: Sequence[int]) -> None:
    """Let these axes, of size `old`, hold their elements at `positions`. So a variance stays positive."""

    def resized(array: Array, chosen: list[int]) -> Array:
        chosen = [axis for axis in chosen if array.shape[axis:][:1] == (old,)]
        size = math.prod(len(positions) if axis in chosen else length for axis, length in enumerate(array.shape))
        if size > max(_MAX_ELEMENTS, array.size):
            raise Reject
        for axis in chosen:
            array = np.take(array, positions, axis)
        return array

    for value, chosen in axes.items():
        _edit_contents(case, value, lambda array: resized(array, chosen))  # noqa: B023
        if value.is_input and isinstance(value.declared, TensorType) and value.declared.shape:
            dims = enumerate(value.declared.shape)
            shape = tuple(len(positions) if axis in chosen and dim == old else dim for axis, dim in dims)
            value.declared = replace(value.declared, shape=shape)


def renumber(case: Case, old: int, new: int) -> None:
    """Let the settings and scalars that hold a size follow it."""
    graph, data = case.model.graph, _data_constants(case.model)
    for value in stored_constants(case.model):
        array = value.array
        assert array is not None
        if value not in data:
            changed = np.where(array == old, new, array)
            multiples = np.flatnonzero((array > old) & (array % old == 0))
            if old not in array and multiples.size and all(user.op == "Reshape" for user in value.users):
                changed.flat[multiples[-1]] = array.flat[multiples[-1]] // old * new
            graph.set_initializer(value, Tensor(changed))
        elif array.size == 1 and value.dtype.is_float:
            for power in (1, -1):
                if math.isclose(array.item(), old**power, rel_tol=1e-3):
                    graph.set_initializer(value, Tensor(np.full_like(array, new**power)))
    for node in graph.walk():
        for name in _SIZE_ATTRIBUTES:
            if old in np.ravel(content := node.attributes.get(name, ())):
                graph.set_attributes(node, {name: np.where(np.equal(content, old), new, content).tolist()})


def drop_axis(case: Case, values: Sequence[Value], axis: int, position: int) -> None:
    """Keep one position along an axis, which is counted from the end, of those values that have it."""

    def dropped(array: Array) -> Array:
        if array.ndim < -axis:
            return array
        if not array.shape[axis]:
            return np.zeros(np.delete(array.shape, axis), array.dtype)
        return np.asarray(np.take(array, min(position, array.shape[axis] - 1), axis), array.dtype)

    for value in values:
        _edit_contents(case, value, dropped)
        if value.is_input and isinstance(value.declared, TensorType) and len(value.declared.shape or ()) >= -axis:
            shape = list(value.declared.shape or ())
            del shape[axis]
            value.declared = replace(value.declared, shape=tuple(shape))


def drop_axis_from_settings(case: Case, rank: int, axis: int) -> None:
    """Renumber the axes that nodes name, and shorten their lists with an entry for each axis."""
    graph, front = case.model.graph, rank + axis

    def renumbered(axes: Sequence[int]) -> list[int]:
        kept = [other for other in axes if other not in (axis, front)] or axes[:1]
        return [other - 1 if other > front else other + 1 if other < axis else other for other in kept]

    def shortened(numbers: Sequence[int]) -> list[int]:
        return [number for index, number in enumerate(numbers) if len(numbers) % rank or index % rank != front]

    edits: dict[str, Callable[[Sequence[int]], list[int]]] = {"perm": renumbered, "axes": renumbered}
    edits |= dict.fromkeys(("pads", "shape", "repeats"), shortened)
    done = set()
    for node in graph.walk():
        changes: dict[str, object] = {name: edits[name](node.get(name)) for name in node.attributes if name in edits}
        if "axis" in node.attributes:
            changes["axis"] = renumbered([node.get("axis")])[0]
        graph.set_attributes(node, changes)
        for slot, value in enumerate(node.inputs):
            parameter = node.schema and node.schema.input(slot)
            if parameter and parameter.name in edits and value and value not in done and value.initializer:
                done.add(value)
                numbers = edits[parameter.name](value.initializer.numpy().ravel().tolist())
                graph.set_initializer(value, Tensor(np.array(numbers, value.dtype.numpy)))


def _edit_contents(case: Case, value: Value, edit: Callable[[Array], Array]) -> None:
    if value.initializer is not None:
        declared = value.declared
        value.declared = None
        case.model.graph.set_initializer(value, Tensor(edit(value.initializer.numpy())))
        value.declared = declared if value.is_input else None
    for feeds in case.feeds if value.is_input else ():
        if value.name in feeds:
            feeds[value.name] = edit(feeds[value.name])


def _data_constants(model: Model) -> list[Value]:
    def is_data(value: Value) -> bool:
        is_list = value.dtype is DType.INT64 and value.initializer is not None and len(value.initializer.shape) <= 1
        return not is_list or all(Trait.BROADCASTING in user.traits for user in value.users)

    return [value for value in stored_constants(model) if is_data(value)]
