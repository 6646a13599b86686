"""A case that is to be edited at each place, and ways to name a place so that a copy of the case has it too."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Array, DType, Node, Tensor, TensorType, Value
from graphopt.ops.samplers.arrays import FLAVORS, random_array
from graphopt.testing.case import Case, prune, settled
from graphopt.testing.generation.feeds import random_feeds
from graphopt.testing.generation.mutations import edited
from graphopt.testing.generation.mutations.drafts import draft_of, first_results
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.single_edits.feeding import feed_louder, feed_small_integers, feed_thresholds
from graphopt.testing.generation.storage import fresh_name, store_constant_nodes


class Edit(NamedTuple):
    key: object
    """Equal for edits that do the same in the same surroundings."""
    apply: Callable[[Case], Case | None]
    """Leaves its argument as it is."""


def edit(key: object, function: Callable[..., None], *arguments: Any, tries: int = 1) -> Edit:
    """The call `function(draft, *arguments)`."""
    return Edit((function, key), lambda case: edited(case, lambda draft: function(draft, *arguments), tries))


class Use(NamedTuple):
    """An input slot, with what it holds on the first set of feeds that reaches it."""

    index: int  # type: ignore[assignment]
    slot: int
    node: Node
    value: Value
    sample: Array

    @property
    def key(self) -> object:
        return surroundings(self.node), self.slot

    def read(self, draft: Case) -> Value:
        value = node_at(draft, self.index).inputs[self.slot]
        assert value is not None
        return value

    def write(self, draft: Case, value: Value) -> None:
        node = node_at(draft, self.index)
        node.graph.set_input(node, self.slot, value)

    def read_through(self, draft: Case, op: str, *, operands: int = 1, **attributes: Any) -> None:
        """Put a node between the value and this use. The nodes from here on then have other indices."""
        node = node_at(draft, self.index)
        node.graph.set_input(node, self.slot, add_before(draft, node, op, *[self.read(draft)] * operands, **attributes))


class Seed:
    def __init__(self, rng: random.Random, case: Case, scope: Scope, operators: Sequence[str]) -> None:
        """`operators` are those that the pass mentions."""
        draft = draft_of(case)
        store_constant_nodes(draft.model)
        prune(draft.model)  # no run would show that an edit has made a dead node ill-formed
        inputs = draft.model.graph.inputs
        if len(draft.feeds) < len(FLAVORS) and all(isinstance(value.declared, TensorType) for value in inputs):
            draft.feeds.extend(random_feeds(rng, draft.model, scope)[len(draft.feeds) :])
        feed_louder(draft)
        feed_thresholds(draft)
        feed_small_integers(draft)
        self.rng, self.scope, self.operators = rng, scope, operators
        self.case = settled(draft.model, draft.feeds) or case
        self.nodes = list(self.case.model.graph.walk())
        self.samples: dict[Value, Array] = {}
        has_bodies = any(node.bodies for node in self.nodes)  # which the first feeds may not enter
        for feeds in self.case.feeds if has_bodies else self.case.feeds[:1]:
            with contextlib.suppress(GraphoptError):  # another judge may run what ours does not
                self.samples = first_results(Case(self.case.model, [feeds])) | self.samples
        for graph in self.case.model.graph.graphs()[1:]:
            self.samples |= {value: value.array for value in graph.initializers if value.array is not None}
        self.key = tuple(node.op for node in self.nodes)

    def uses(self) -> Iterator[Use]:
        for index, node in enumerate(self.nodes):
            for slot, value in enumerate(node.inputs):
                if value is not None and value in self.samples:
                    yield Use(index, slot, node, value, self.samples[value])

    def are_alike(self, first: Value, second: Value) -> bool:
        a, b = self.samples.get(first), self.samples.get(second)
        return a is not None and b is not None and (a.dtype, a.shape) == (b.dtype, b.shape)

    def constants(self) -> Iterator[Use]:
        return (use for use in self.uses() if use.value.constant is not None and use.sample.size)

    def add_input(self, draft: Case, dtype: DType, shape: tuple[int, ...]) -> Value:
        value = draft.model.graph.add_input(fresh_name(draft, "x"), TensorType(dtype, shape))
        for index, feeds in enumerate(draft.feeds):
            feeds[value.name] = random_array(self.rng, dtype, shape, FLAVORS[index % len(FLAVORS)])
        return value


def form_of(node: Node) -> str:
    """Its operator, which of the optional parts it has, and whether it reads a float constant."""
    has_float = any(value.constant is not None and value.dtype.is_float for value in node.operands)
    omitted = [value is None for value in node.inputs]
    return f"{node.op} {sorted(node.attributes)} {omitted} {len(node.outputs)} {has_float}"


def surroundings(node: Node) -> object:
    sources = tuple(value.producer.op if value.producer else value.is_input for value in node.operands)
    return form_of(node), sources, tuple(user.op for value in node.outputs for user in value.users)


def node_at(draft: Case, index: int) -> Node:
    return list(draft.model.graph.walk())[index]


def add_before(draft: Case, node: Node, op: str, *inputs: Value | None, **attributes: Any) -> Value:
    return node.graph.add_node(op, inputs, attributes, outputs=[fresh_name(draft, "v")], before=node).output


def add_constant(draft: Case, array: Array) -> Value:
    return draft.model.graph.add_initializer(Tensor(np.asarray(array)), fresh_name(draft, "c"))


def set_constant(draft: Case, use: Use, array: Array) -> None:
    """For this use alone."""
    old = use.read(draft)
    if old.initializer is not None and sum(user.inputs.count(old) for user in old.users) == 1:
        old.declared = None
        draft.model.graph.set_initializer(old, Tensor(np.asarray(array)))
    else:
        use.write(draft, add_constant(draft, array))
