"""Splits a model into short stages, each of which runs as a model of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphopt.errors import GraphoptError, UsageError
from graphopt.io import Spool
from graphopt.ir import Model, Node, Value, clone_node, reads
from graphopt.ops import is_deterministic, is_random
from graphopt.passes.placement import insert_copies, place_nodes
from graphopt.runtime import Evaluator
from graphopt.runtime.provider import Provider

STAGE_BYTES = 8 << 20
"""A stage takes no further weight once it has this much."""

STAGE_RECORDINGS = 4
"""Nor once it records this many values, each of which takes disk space for all samples."""

_WEIGHT_BYTES = 256

Frontier: TypeAlias = dict[Value, Spool[Any]]
"""What each value holds on each sample. For a value inside a body, that is a list with an array for each iteration."""


@dataclass(eq=False)
class Stage:
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    """What later stages read, and what is to be recorded."""
    inner: list[Value]
    """The values to be recorded inside its nodes' bodies."""
    expired: list[Value]
    """What no later stage reads."""

    def extract(self, model: Model) -> tuple[Model, dict[Value, Value]]:
        """The stage as a model, and the copy in it of each value."""
        graph = model.graph.sibling({})
        copies = {value: graph.add_input(f"input{slot}", value.type) for slot, value in enumerate(self.inputs)}
        for value in self.inputs:
            copies[value].type = value.type
        for node in self.nodes:
            for value in reads(node):
                if value not in copies and value.initializer is not None:
                    copies[value] = graph.add_initializer(value.initializer, value.name)
            clone_node(node, graph, None, copies)
        graph.set_outputs(copies[value] for value in self.outputs)
        if any(map(is_random, graph.walk())):  # so that results repeat, and two models draw the same numbers
            for seed, node in enumerate(filter(is_random, model.graph.walk())):
                copy = copies[node.outputs[0]].producer if node.outputs[0] in copies else None
                if copy and copy.schema and "seed" in copy.schema.attributes and copy.get("seed") is None:
                    graph.set_attributes(copy, {"seed": seed})
        return dataclasses.replace(model, graph=graph), copies


def split_stages(model: Model, wanted: Collection[Value], fed: Collection[Value]) -> list[Stage]:
    """The stages that compute the wanted values from the fed inputs.

    What follows from constants alone, such as a dequantized weight, is repeated in each stage that reads it.
    """
    main = model.graph
    inner: dict[Node | None, list[Value]] = {}
    for value in wanted:
        if value.graph is not main and value.graph is not None and value.graph.owner is not None:
            inner.setdefault(value.graph.owner.within(main), []).append(value)
    needed, nodes = set(wanted), []
    for node in reversed(main.nodes):
        if node in inner or not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(reads(node))
    nodes.reverse()
    varying, static = set(fed), set()
    for node in nodes:
        is_wanted = node in inner or any(value in wanted for value in node.outputs)
        if is_wanted or not varying.isdisjoint(reads(node)) or not is_deterministic(node):
            varying.update(node.outputs)
        else:
            static.add(node)
    stages: list[Stage] = []
    read_later: set[Value] = set()
    for group in reversed(list(_groups([node for node in nodes if node not in static], static, wanted))):
        made = dict.fromkeys(value for node in group for value in node.outputs)
        operands = dict.fromkeys(value for node in group for value in reads(node))
        inputs = [value for value in operands if value in varying and value not in made]
        # A node whose body is watched has to run, whether or not its results are read.
        outputs = [v for v in made if v in read_later or v in wanted or (v.producer in inner and v.is_wanted)]
        watched = [value for node in group for value in inner.get(node, ())]
        expired = [value for value in (*inputs, *outputs, *watched) if value not in read_later]
        stages.append(Stage(_with_static(group, static), inputs, outputs, watched, expired))
        read_later.update(inputs)
    return stages[::-1]


def _groups(nodes: Sequence[Node], static: Collection[Node], wanted: Collection[Value]) -> Iterator[list[Node]]:
    """A group starts at a node with a weight, so that a layer and its activation stay together."""
    group: list[Node] = []
    held = recorded = 0
    for node in nodes:
        operands = (value for reader in _with_static([node], static) for value in reads(reader))
        weights = sum(tensor.nbytes for v in operands if (tensor := v.initializer) and len(tensor.shape) > 1)
        if (
            group and weights >= _WEIGHT_BYTES and (held + weights > STAGE_BYTES or recorded >= STAGE_RECORDINGS)
        ) or recorded >= 8 * STAGE_RECORDINGS:
            yield group
            group, held, recorded = [], 0, 0
        group.append(node)
        held += weights
        recorded += sum(value in wanted for value in node.outputs)
    if group:
        yield group


def _with_static(nodes: Sequence[Node], static: Collection[Node]) -> list[Node]:
    found, pending = set(nodes), list(nodes)
    while pending:
        for value in reads(pending.pop()):
            if value.producer is not None and value.producer in static and value.producer not in found:
                found.add(value.producer)
                pending.append(value.producer)
    return sorted(found, key=lambda node: node.position)


class StageRunner:
    """Runs an extracted stage on one sample after another."""

    def __init__(
        self, stage: Stage, model: Model, copies: Mapping[Value, Value], providers: Sequence[Provider]
    ) -> None:
        self._stage = stage
        self._inner = [copies[value] for value in stage.inner]
        providers = () if stage.inner else providers  # monitors see bodies only as the host runs them
        if len(providers) > 1:
            place_nodes(model.graph, providers)
            insert_copies(model.graph, providers)
        self._evaluator = Evaluator(model, providers)

    def run(self, frontier: Mapping[Value, Spool[Any]], labels: Sequence[str]) -> Frontier:
        results: Frontier = {value: Spool() for value in (*self._stage.outputs, *self._stage.inner)}
        columns = [frontier[value] for value in self._stage.inputs]
        for label, *arrays in zip(labels, *columns, strict=True):
            feeds = {f"input{slot}": array for slot, array in enumerate(arrays)}
            try:
                computed = self._evaluator.run(feeds, self._inner)
            except GraphoptError as problem:
                raise UsageError(f"{label}: the model fails on it: {problem}") from None
            for spool, item in zip(results.values(), computed, strict=True):
                spool.append(item)
        return results
