"""Splits a model into short stages, each of which runs as a model of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphopt.errors import UsageError
from graphopt.io.spool import Spool
from graphopt.ir import Model, Node, Value, scopes
from graphopt.ir.clone import clone_node
from graphopt.ir.traits import is_deterministic, is_random
from graphopt.passes.placement import insert_copies, place_nodes
from graphopt.runtime.devices.device import CPU
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.executor import Executor, Monitor, RunError
from graphopt.runtime.provider import Provider

STAGE_BYTES = 8 << 20
"""A stage takes no further weight once it has this much."""

STAGE_RECORDINGS = 4
"""Nor once it records this many values, each of which takes disk space for all samples."""

_WEIGHT_BYTES = 256

Frontier: TypeAlias = dict[Value, Spool[Any]]
"""What each value holds on each sample. For a value inside a body, that is a list with an array for each trip."""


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
            for value in scopes.reads(node):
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
            needed.update(scopes.reads(node))
    nodes.reverse()
    varying, static = set(fed), set()
    for node in nodes:
        is_wanted = node in inner or any(value in wanted for value in node.outputs)
        if is_wanted or not varying.isdisjoint(scopes.reads(node)) or not is_deterministic(node):
            varying.update(node.outputs)
        else:
            static.add(node)
    stages: list[Stage] = []
    read_later: set[Value] = set()
    for group in reversed(list(_groups([node for node in nodes if node not in static], static, wanted))):
        made = dict.fromkeys(value for node in group for value in node.outputs)
        reads = dict.fromkeys(value for node in group for value in scopes.reads(node))
        inputs = [value for value in reads if value in varying and value not in made]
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
        reads = (value for reader in _with_static([node], static) for value in scopes.reads(reader))
        weights = sum(tensor.nbytes for v in reads if (tensor := v.initializer) and len(tensor.shape) > 1)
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
        for value in scopes.reads(pending.pop()):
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
        self._devices = DeviceGroup(providers)
        if len(providers) > 1:
            place_nodes(model.graph, providers)
            insert_copies(model.graph, providers)
        self._executor = Executor(model, providers, move=self._devices.move if self._devices.devices else None)

    def run(self, frontier: Mapping[Value, Spool[Any]], labels: Sequence[str]) -> Frontier:
        results: Frontier = {value: Spool() for value in (*self._stage.outputs, *self._stage.inner)}
        columns = [frontier[value] for value in self._stage.inputs]
        for label, *arrays in zip(labels, *columns, strict=True):
            try:
                computed = self._run_one(arrays)
            except RunError as problem:
                raise UsageError(f"{label}: the model fails on it: {problem}") from None
            for spool, item in zip(results.values(), computed, strict=True):
                spool.append(item)
        return results

    def _run_one(self, arrays: Sequence[Any]) -> list[Any]:
        plan, watcher = self._executor.plan(), _Watcher(self._inner)
        arguments = self._executor.arguments(plan, {f"input{slot}": array for slot, array in enumerate(arrays)})
        with self._devices.running():
            arguments = self._devices.move_all(arguments, plan.input_devices)
            outputs = self._executor.execute(plan, arguments, [watcher] if self._inner else ())
            return [*self._devices.move_all(outputs, [CPU] * len(outputs)), *watcher.seen.values()]


class _Watcher(Monitor):
    """Collects values inside bodies. One that no node computes, such as a loop's state, is taken from a reader."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.seen: dict[Value, list[Any]] = {value: [] for value in values}

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        read = (pair for pair in zip(node.inputs, inputs, strict=False) if pair[0] and pair[0].producer is None)
        for value, array in (*read, *zip(node.outputs, outputs, strict=True)):
            arrays = self.seen.get(value) if value else None
            if arrays is not None and not (arrays and arrays[-1] is array):
                arrays.append(array)
