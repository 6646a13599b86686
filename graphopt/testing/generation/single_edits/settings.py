"""Single edits of what a node does: its attributes, its integer constants, its optional slots and its operator."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphopt.ir import DType, Node
from graphopt.ir.schema import AttributeKind
from graphopt.ops.samplers.arrays import random_array
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.mutations import nodes
from graphopt.testing.generation.single_edits.seeds import (
    Edit,
    Seed,
    Use,
    add_before,
    add_constant,
    edit,
    node_at,
    set_constant,
    surroundings,
)
from graphopt.testing.generation.storage import fresh_name

_LONGEST_LIST = 8
_OPEN_END = 2**31 - 1


def attributes(seed: Seed) -> Iterator[Edit]:
    for node, name, kind in nodes.attributes_of(seed.case):
        for number, new in enumerate(_other_contents(seed, node, name, kind)):
            yield edit((surroundings(node), name, number), _set_attribute, seed.nodes.index(node), name, new)
    for place, node in enumerate(nodes.slices_of(seed.case)):
        yield edit(surroundings(node), nodes.reverse_slice, place)


def _other_contents(seed: Seed, node: Node, name: str, kind: AttributeKind) -> list[Any]:
    old, rank = node.get(name), max((np.ndim(seed.samples.get(value, 0)) for value in node.operands), default=0)
    options: list[Any] = []
    if name in nodes.CHOICES:
        options += nodes.CHOICES[name]
    elif name in nodes.FLAGS:
        options.append(int(not old))
    elif kind is AttributeKind.INT:
        options += [*range(rank + 1), -1, -2] if name == "axis" else [0, 1, 2, (old or 0) + 1, (old or 0) * 2]
    elif kind is AttributeKind.FLOAT:
        options += [0.0, 0.5, 2.0, -(old or 1.0)]
    elif name == "perm":
        options += _swaps(old or range(rank)[::-1], itertools.combinations(range(len(old or ()) or rank), 2))
    elif kind is AttributeKind.INTS and old:
        options += _other_lists(old)
    elif kind is AttributeKind.INTS and rank > 2:
        options += [[2] * (rank - 2), [1] * (2 * rank - 4)]
    return [new for new in options if new != old] + [None] * (name in node.attributes)


def _set_attribute(draft: Case, index: int, name: str, new: Any) -> None:
    draft.model.graph.set_attributes(node_at(draft, index), {name: new})


def integers(seed: Seed) -> Iterator[Edit]:
    for use in seed.constants():
        old = use.sample
        if old.dtype.kind not in "iub":
            continue
        flat = old.ravel().tolist()
        if old.dtype.kind == "b":
            options = [~old, np.ones_like(old)]
        elif old.ndim <= 1 and old.size <= _LONGEST_LIST:
            limits = np.iinfo(old.dtype)
            lists = [new for new in _other_lists(flat) if all(limits.min <= item <= limits.max for item in new)]
            options = [np.array(new, old.dtype).reshape(old.shape if len(new) == old.size else -1) for new in lists]
        else:
            options = [np.flip(old), old + 1, old.T, np.where(old == flat[-1], flat[0], old).astype(old.dtype)]
        if old.size == 1:
            options.append(old.reshape(() if old.ndim else 1))
        for number, new in enumerate(options):
            yield edit((use.key, number), set_constant, use, new)
    for index, node in enumerate(seed.nodes):
        if node.op in ("Slice", "Gather"):
            uses = [use for use in seed.uses() if use.index == index and use.slot]
            yield edit(surroundings(node), _narrow_indices, index, uses)


def equal_settings(seed: Seed) -> Iterator[Edit]:
    """All nodes that have one setting, such as the same axes, get another together."""
    attributes: dict[tuple[str, Any], list[int]] = {}
    for node, name, kind in nodes.attributes_of(seed.case):
        if name in node.attributes and kind in (AttributeKind.INT, AttributeKind.INTS):
            attributes.setdefault((name, node.get(name)), []).append(seed.nodes.index(node))
    for (name, old), indices in attributes.items():
        first = seed.nodes[indices[0]]
        kind = AttributeKind.INT if isinstance(old, int) else AttributeKind.INTS
        for number, new in enumerate(_other_contents(seed, first, name, kind) if len(indices) > 1 else ()):
            yield edit((surroundings(first), name, number), _set_attributes, indices, name, new)
    lists: dict[tuple[str, tuple[int, ...]], list[Use]] = {}
    for use in seed.constants():
        parameter = use.node.schema and use.node.schema.input(use.slot)
        if parameter and use.sample.dtype == np.int64 and use.sample.ndim == 1 and use.sample.size <= _LONGEST_LIST:
            lists.setdefault((parameter.name, tuple(use.sample.tolist())), []).append(use)
    for (_, numbers), uses in lists.items():
        for number, other in enumerate(_other_lists(numbers) if len(uses) > 1 else ()):
            yield edit((uses[0].key, number), _set_lists, [(use, other) for use in uses])


def shifted_slices(seed: Seed) -> Iterator[Edit]:
    """A Slice takes as many elements from elsewhere."""
    for starts, ends in itertools.pairwise(seed.constants()):
        if starts.node is ends.node and starts.node.op == "Slice" and starts.slot == 1:
            for step in (1, -1):
                moved = [(use, [number + step for number in use.sample.tolist()]) for use in (starts, ends)]
                yield edit((starts.key, step), _set_lists, moved)


def _set_attributes(draft: Case, indices: Sequence[int], name: str, new: Any) -> None:
    for index in indices:
        _set_attribute(draft, index, name, new)


def _set_lists(draft: Case, changes: Sequence[tuple[Use, Sequence[int]]]) -> None:
    for use, numbers in changes:
        limits = np.iinfo(use.sample.dtype)
        set_constant(draft, use, np.array([min(max(new, limits.min), limits.max) for new in numbers], use.sample.dtype))


def _narrow_indices(draft: Case, index: int, uses: Sequence[Use]) -> None:
    node = node_at(draft, index)
    for use in uses:
        if use.value.constant is None:
            new = add_before(draft, node, "Cast", node.inputs[use.slot], to=int(DType.INT32))
        else:
            new = add_constant(draft, np.clip(use.sample, -_OPEN_END, _OPEN_END).astype(np.int32))
        node.graph.set_input(node, use.slot, new)


def _other_lists(old: Sequence[int]) -> list[list[int]]:
    """With one number changed, left out or added, or with two exchanged or trading a factor or a unit."""
    old, found = list(old), list[list[int]]()
    for at, number in enumerate(old):
        near = (2, -2) if abs(number) >= _OPEN_END else (number + 1, number - 1, -number, 2 * number)
        found += [[*old[:at], new, *old[at + 1 :]] for new in (*near, 0, 1, -1)]
        found.append([*old[:at], *old[at + 1 :]])
    found += [[1, *old], [*old, 1], [0, *old], [old[0] - 1, *old]]
    neighbors = list(itertools.pairwise(range(len(old))))
    found += _swaps(old, neighbors)
    for first, second in neighbors:
        a, b = old[first], old[second]
        trades = [[a + 1, b - 1], [a * b, 1], [1, a * b], [a * b], [a * 2, b // 2], [a // 2, b * 2]]
        found += [[*old[:first], *pair, *old[second + 1 :]] for pair in trades]
    return [list(new) for new in dict.fromkeys(map(tuple, found)) if list(new) != old]


def _swaps(old: Sequence[int], pairs: Any) -> list[list[int]]:
    return [[old[b if at == a else a if at == b else at] for at in range(len(old))] for a, b in pairs]


def optional_slots(seed: Seed) -> Iterator[Edit]:
    for index, node in enumerate(seed.nodes):
        if node.schema is None:
            continue
        key, result = surroundings(node), seed.samples.get(node.output)
        for slot, parameter in enumerate(node.schema.inputs):
            if parameter.optional and node.input(slot) is not None:
                yield edit((key, slot), _set_optional_input, index, slot, None)
            elif parameter.optional and result is not None and DType.of(result.dtype) in parameter.dtypes:
                for number, shape in enumerate(dict.fromkeys([(), result.shape[1:2], result.shape[-1:], result.shape])):
                    array = random_array(seed.rng, DType.of(result.dtype), shape)
                    yield edit((key, slot, number), _set_optional_input, index, slot, array)
        for count in range(1, len(node.schema.outputs) - len(node.outputs) + 1):
            yield edit((key, count), _use_more_outputs, index, count, 0)
            if count > 1:
                yield edit((key, -count), _use_more_outputs, index, count, count - 1)
        for slot, value in enumerate(node.outputs[1:], 1):
            if value.users and all(user.is_marker for user in value.users) and node.graph.parent is None:
                yield edit((key, slot), _omit_output, index, slot)
        if node.op == "BatchNormalization":
            yield edit(key, _train, index)


def _set_optional_input(draft: Case, index: int, slot: int, array: Any) -> None:
    node = node_at(draft, index)
    inputs = [*node.inputs, *[None] * (slot + 1 - len(node.inputs))]
    inputs[slot] = None if array is None else add_constant(draft, array)
    while inputs and inputs[-1] is None:
        inputs.pop()
    node.graph.set_inputs(node, inputs)


def _use_more_outputs(draft: Case, index: int, count: int, omitted: int) -> None:
    node = node_at(draft, index)
    for _ in range(omitted):
        node.graph.add_output(node).omitted = True
    added = [node.graph.add_output(node, fresh_name(draft, "v")) for _ in range(count - omitted)]
    if node.graph is draft.model.graph:
        node.graph.set_outputs([*node.graph.outputs, *added])


def _omit_output(draft: Case, index: int, slot: int) -> None:
    node = node_at(draft, index)
    value, parameter = node.outputs[slot], node.schema and node.schema.output(slot)
    if not (parameter and parameter.optional):
        raise Reject
    node.graph.set_outputs(other for other in node.graph.outputs if other is not value)
    value.name, value.omitted = "", True


def _train(draft: Case, index: int) -> None:
    nodes.set_training(draft, node_at(draft, index))


def sibling_operators(seed: Seed) -> Iterator[Edit]:
    for index, node in enumerate(seed.nodes):
        others = [op for family in nodes.SIBLINGS if node.op in family for op in family if op != node.op]
        for op in others if len(others) <= 5 else seed.rng.sample(others, 3):
            yield edit((surroundings(node), op), _set_operator, index, op)


def _set_operator(draft: Case, index: int, op: str) -> None:
    nodes.set_operator(node_at(draft, index), op)
