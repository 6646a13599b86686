"""Snapshots of a graph, so that the state before a rewrite can be read after it was made.

It follows the edits themselves, so it does not matter how a rule or a pass makes them.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from graphopt.ir import Dim, Function, Graph, Model, Node, Tensor, Type, Value
from graphopt.ir.clone import clone_graph
from graphopt.ir.model import FunctionKey
from graphopt.ir.registry import Registry
from graphopt.ir.schema import find_schema

Operand: TypeAlias = Value | Tensor
"""A constant stands for its data, wherever that is stored."""


class ValueFacts(NamedTuple):
    """What inference knows of a value."""

    type: Type | None
    contents: tuple[Dim, ...] | None

    @staticmethod
    def of(value: Value) -> ValueFacts:
        return ValueFacts(value.type, value.contents)


class BodySnapshot(NamedTuple):
    inputs: tuple[Value, ...]
    outputs: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class NodeSnapshot:
    """A node as it was at one moment."""

    node: Node
    owner: Node | None
    graph: Graph
    inputs: tuple[Operand | None, ...]
    outputs: tuple[Value, ...]
    wanted: tuple[bool, ...]
    attributes: Mapping[str, Any]
    bodies: Mapping[Graph, BodySnapshot]

    @staticmethod
    def of(node: Node) -> NodeSnapshot:
        inputs = tuple(value and _operand(value) for value in node.inputs)
        bodies = {body: BodySnapshot(body.inputs, tuple(map(_operand, body.outputs))) for body in node.bodies}
        wanted = tuple(value.is_wanted for value in node.outputs)
        return NodeSnapshot(node, node.graph.owner, node.graph, inputs, node.outputs, wanted, node.attributes, bodies)

    @property
    def reads(self) -> tuple[Operand | None, ...]:
        """Its inputs, then what its bodies return."""
        return *self.inputs, *(output for body in self.bodies.values() for output in body.outputs)

    def is_rewired(self, old: NodeSnapshot) -> bool:
        """Whether it differs from an older record at most in what it reads."""
        return (
            (self.graph, self.outputs) == (old.graph, old.outputs)
            and self.attributes is old.attributes
            and [item is None for item in self.reads] == [item is None for item in old.reads]
            and [body.inputs for body in self.bodies.values()] == [body.inputs for body in old.bodies.values()]
        )


@dataclass(frozen=True)
class ModelSnapshot:
    """A model as it was at one moment."""

    records: MutableMapping[Node, NodeSnapshot]
    inputs: tuple[Value, ...]
    outputs: tuple[Operand, ...]
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, Function]
    registry: Registry

    def record_for(self, operand: Operand | None) -> NodeSnapshot | None:
        """That of the node that computes it."""
        return self.records.get(operand.producer) if isinstance(operand, Value) and operand.producer else None

    def owners(self, record: NodeSnapshot) -> Iterator[Node]:
        while record.owner is not None:
            yield record.owner
            record = self.records[record.owner]


@dataclass(frozen=True)
class GraphChange:
    before: ModelSnapshot
    after: ModelSnapshot
    changed: list[Node]
    """The nodes that are new, or whose records differ."""
    reinterpreted: Collection[Node]
    """The nodes whose operator has another version now, or whose function has another body."""


class History:
    """Observes a model's graph. `change` tells what has happened since the last `advance`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._touched: dict[Node, None] = {}
        self._function_versions = self._versions()
        self._graph, self._edits = model.graph, model.graph.edits
        self._state = self._snapshot(_records(model.graph.walk()), self._copied_functions())

    def changed(self, node: Node) -> None:
        if not node.is_marker:
            self._touched[node] = None
        elif node.graph.owner is not None:
            self._touched[node.graph.owner] = None

    def released(self, value: Value) -> None:
        pass

    @property
    def is_current(self) -> bool:
        graph = self._model.graph
        unedited = graph is self._graph and graph.edits == self._edits and graph.opsets == self._state.opsets
        return unedited and self._versions() == self._function_versions

    def change(self, *, thorough: bool) -> GraphChange:
        """With `thorough` it looks at every node, and not only at those that it was told of."""
        before, model = self._state, self._model
        if thorough or model.graph is not self._graph:
            records: MutableMapping[Node, NodeSnapshot] = _records(model.graph.walk())
            fresh = records
        else:
            touched = [node for node in self._touched if node.alive]
            touched += [inner for node in touched for body in node.bodies for inner in body.walk()]
            constants = [node.output for node in touched if node.op == "Constant"]
            touched += [user for value in constants for user in value.users if not user.is_marker]
            fresh = _records(touched)
            records = ChainMap(fresh, before.records)
        changed = [node for node, record in fresh.items() if not _is_unchanged(before.records.get(node), record)]
        same_functions = self._versions() == self._function_versions
        after = self._snapshot(records, before.functions if same_functions else self._copied_functions())
        return GraphChange(before, after, changed, dict.fromkeys(self._reinterpreted(before, after)))

    def advance(self, change: GraphChange) -> None:
        records = change.after.records
        if isinstance(records, ChainMap):
            self._state.records.update(records.maps[0])
            records = self._state.records
        self._state = replace(change.after, records=records)
        self._graph, self._edits = self._model.graph, self._model.graph.edits
        self._function_versions = self._versions()
        self._touched.clear()

    def _snapshot(
        self, records: MutableMapping[Node, NodeSnapshot], functions: Mapping[FunctionKey, Function]
    ) -> ModelSnapshot:
        graph = self._model.graph
        outputs = tuple(map(_operand, (*graph.outputs, *graph.pinned)))
        return ModelSnapshot(records, graph.inputs, outputs, dict(graph.opsets), functions, graph.registry)

    def _versions(self) -> dict[FunctionKey, tuple[Graph, int]]:
        return {key: (function.body, function.body.edits) for key, function in self._model.functions.items()}

    def _copied_functions(self) -> dict[FunctionKey, Function]:
        return {key: replace(item, body=clone_graph(item.body)) for key, item in self._model.functions.items()}

    def _reinterpreted(self, before: ModelSnapshot, after: ModelSnapshot) -> list[Node]:
        versions = self._versions()
        edited = any(self._function_versions.get(key, version) != version for key, version in versions.items())
        moved = {domain for domain, opset in after.opsets.items() if before.opsets.get(domain, opset) != opset}
        if not (edited or moved):
            return []
        return [
            node
            for node in self._model.graph.walk()
            if node in before.records and (self._model.callee(node) or version(node, before) != version(node, after))
        ]


def version(node: Node, state: ModelSnapshot) -> object:
    """What tells the versions of a node's operator apart."""
    opset = state.opsets.get(node.domain, 0)
    return find_schema(node.op, opset) or opset


def _records(nodes: Iterable[Node]) -> dict[Node, NodeSnapshot]:
    return {node: NodeSnapshot.of(node) for node in nodes if node.op != "Constant" or node.output.constant is None}


def _operand(value: Value) -> Operand:
    return value.constant or value


def _is_unchanged(old: NodeSnapshot | None, new: NodeSnapshot) -> bool:
    return old is not None and new.is_rewired(old) and all(map(_is_same_read, old.reads, new.reads))


def _is_same_read(old: Operand | None, new: Operand | None) -> bool:
    """A Constant node that holds a plain number gives another Tensor each time that it is asked."""
    return old is new or (isinstance(old, Tensor) and isinstance(new, Tensor) and old.size <= 64 and old.equals(new))
