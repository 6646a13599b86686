"""Single edits of how nodes are connected."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from graphopt.ir import DType, TensorType, Value
from graphopt.ir.dims import unknown
from graphopt.ir.traits import Trait
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.graphs import drawn_at
from graphopt.testing.generation.mutations import finished
from graphopt.testing.generation.mutations.drafts import draft_of
from graphopt.testing.generation.single_edits.seeds import (
    Edit,
    Seed,
    Use,
    add_before,
    edit,
    node_at,
    set_constant,
    surroundings,
)
from graphopt.testing.generation.storage import fresh_name

_MOST_ALIKE, _MOST_OPERATORS = 4, 12


def operands(seed: Seed) -> Iterator[Edit]:
    """A node reads other numbers, another value of the same type and shape, or its operands in another order."""
    uses = list(seed.uses())
    for use in uses:
        if use.value.constant is None:
            yield edit(use.key, _read_new_input, seed, use, use.sample.shape)
            yield edit(use.key, _read_doubled, use)
        if use.value.producer and not use.value.producer.bodies and len(use.value.users) > 1:
            yield edit(use.key, _read_copy_on_other_numbers, use)
        alike = {other.value: other for other in uses if _can_stand_in(seed, other, use)}
        nearest = sorted(alike.values(), key=lambda other: abs(other.index - use.index))
        for other in nearest[:_MOST_ALIKE]:
            yield edit((use.key, other.key), _read_like, use, other)
    for first, second in itertools.pairwise(uses):
        if first.node is second.node and first.sample.dtype == second.sample.dtype:
            yield edit(first.key, _exchange, first, second)


def _can_stand_in(seed: Seed, other: Use, use: Use) -> bool:
    producer = other.value.producer
    is_earlier = producer is None or (producer.graph is use.node.graph and producer.precedes(use.node))
    is_alike = seed.are_alike(other.value, use.value)
    return is_earlier and is_alike and other.value is not use.value and use.node.graph.sees(other.value)


def _read_new_input(draft: Case, seed: Seed, use: Use, shape: tuple[int, ...]) -> None:
    use.write(draft, seed.add_input(draft, DType.of(use.sample.dtype), shape))


def _read_doubled(draft: Case, use: Use) -> None:
    if use.sample.dtype == bool:
        use.read_through(draft, "Not")
    else:
        use.read_through(draft, "Add", operands=2)


def _read_copy_on_other_numbers(draft: Case, use: Use) -> None:
    """Rules check that two parts of a pattern, such as two means, are of the same value."""
    old, node = use.read(draft), node_at(draft, use.index)
    source = old.producer
    if source is None or len(source.outputs) > 1 or not source.inputs or source.inputs[0] is None:
        raise Reject
    doubled = add_before(draft, node, "Add", source.inputs[0], source.inputs[0])
    new = add_before(draft, node, source.op, doubled, *source.inputs[1:], **source.attributes)
    node.graph.set_inputs(node, [new if value is old else value for value in node.inputs])


def _read_like(draft: Case, use: Use, other: Use) -> None:
    use.write(draft, other.read(draft))


def _exchange(draft: Case, first: Use, second: Use) -> None:
    a, b = first.read(draft), second.read(draft)
    first.write(draft, b)
    second.write(draft, a)


def operand_shapes(seed: Seed) -> Iterator[Edit]:
    """An input or a constant has one axis more, less, shrunk to 1, or stretched to that of the result or beyond."""
    for use in seed.uses():
        is_setting = use.sample.dtype == np.int64 and use.sample.ndim <= 1 and Trait.BROADCASTING not in use.node.traits
        if use.value.producer is not None or is_setting:
            continue
        shape, whole = use.sample.shape, np.shape(seed.samples.get(use.node.output, 0))
        padded = (*[1] * (len(whole) - len(shape)), *shape)
        options = [(), shape[1:], (*shape, 1), (1, *padded), (2, *padded), whole]
        for axis, size in enumerate(padded):
            sizes = [1] if size > 1 else [max(whole[axis : axis + 1], default=1), 2]
            options += [(*padded[:axis], new, *padded[axis + 1 :]) for new in sizes]
            options.append((*whole[axis : axis + 1], *[1] * len(whole[axis + 1 :])))
        for number, new in enumerate(dict.fromkeys(options)):
            if new == shape:
                continue
            if use.value.constant is None:
                yield edit((use.key, number), _read_new_input, seed, use, new)
            else:
                yield edit((use.key, number), _reshape_constant, use, new)


def _reshape_constant(draft: Case, use: Use, shape: tuple[int, ...]) -> None:
    array = np.resize(use.sample, shape)
    if array.dtype.kind == "f" and array.size > use.sample.size:  # other numbers of the same signs
        array = (array * np.resize((1, 1.5, 0.75, 2, 1.25), shape)).astype(array.dtype)
    set_constant(draft, use, array)


def readers(seed: Seed) -> Iterator[Edit]:
    """A value is an output too, or has a second consumer."""
    for use in {use.value: use for use in seed.uses()}.values():
        if use.node.graph is seed.case.model.graph and not (use.value.is_input or use.value.is_output):
            yield edit(use.key, _return_copy, use)
            if use.value.producer is not None:
                yield edit(use.key, _return, use)


def _return(draft: Case, use: Use) -> None:
    graph = draft.model.graph
    graph.set_outputs([*graph.outputs, use.read(draft)])


def _return_copy(draft: Case, use: Use) -> None:
    graph = draft.model.graph
    graph.set_outputs([*graph.outputs, add_before(draft, node_at(draft, use.index), "Identity", use.read(draft))])


def hidden_sequences(seed: Seed) -> Iterator[Edit]:
    """A sequence passes an Identity, so that it comes from no node that lists its elements."""
    for index, node in enumerate(seed.nodes):
        for slot, value in enumerate(node.inputs):
            if value is not None and value.producer is not None and value.producer.op.startswith("Sequence"):
                yield edit((surroundings(node), slot), _read_through_identity, index, slot)


def _read_through_identity(draft: Case, index: int, slot: int) -> None:
    node = node_at(draft, index)
    node.graph.set_input(node, slot, add_before(draft, node, "Identity", node.inputs[slot]))


def transposes(seed: Seed) -> Iterator[Edit]:
    """Two axes of one size change places on the way to a node."""
    for use in seed.uses():
        shape = use.sample.shape
        for a, b in itertools.combinations(range(len(shape)), 2) if use.value.producer else ():
            if shape[a] == shape[b] > 1:
                yield edit((use.key, a, b), _transpose, use, a, b)


def _transpose(draft: Case, use: Use, a: int, b: int) -> None:
    perm = list(range(use.sample.ndim))
    perm[a], perm[b] = b, a
    use.read_through(draft, "Transpose", perm=perm)


def hidden_shapes(seed: Seed) -> Iterator[Edit]:
    """An input passes a node after which inference knows neither its sizes nor, if asked, its rank."""
    for use in {use.value: use for use in seed.uses() if use.value.is_input}.values():
        for hides_rank in (False, True) if use.value.graph is seed.case.model.graph else ():
            yield edit((use.key, hides_rank), _hide_shape, use, hides_rank)


def _hide_shape(draft: Case, use: Use, hides_rank: bool) -> None:
    graph, old = draft.model.graph, use.read(draft)
    if not all(old.name in feeds for feeds in draft.feeds):
        raise Reject
    length = unknown() if hides_rank else use.sample.ndim
    sizes = graph.add_input(fresh_name(draft, "x"), TensorType(DType.INT64, (length,)))
    for feeds in draft.feeds:
        feeds[sizes.name] = np.array(np.shape(feeds[old.name]), np.int64)
    users = [user for user in old.users if not user.is_marker]
    new: Value = graph.add_node("Reshape", [old, sizes], outputs=[fresh_name(draft, "v")], before=graph.nodes[0]).output
    for user in users:
        user.graph.set_inputs(user, [new if value is old else value for value in user.inputs])


def new_nodes(seed: Seed) -> Iterator[Edit]:
    """An operator that the pass mentions goes before a node, or takes its place."""

    def drawn(index: int, slot: int, op: str, keeps_node: bool, case: Case) -> Case | None:
        builder = ModelGenerator.continuing(seed.rng, draft_of(case), seed.scope)
        node = list(builder.graph.walk())[index]
        x = node.inputs[slot]
        new = drawn_at(builder, node, x, [op], keeps_node=keeps_node) if x and x in builder.pool else None
        return new and finished(new)

    operators = seed.scope.operators or seed.operators
    for use in seed.uses():
        if use.node.graph is seed.case.model.graph and use.value.constant is None and use.slot < 2:
            for op in seed.rng.sample(operators, min(len(operators), _MOST_OPERATORS)):
                for keeps_node in (True, False):
                    key = new_nodes, use.node.op, use.slot, op, keeps_node
                    yield Edit(key, functools.partial(drawn, use.index, use.slot, op, keeps_node))
