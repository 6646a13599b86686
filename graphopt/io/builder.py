"""Builds graphs from records, by resolving each name to its value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphopt.errors import ModelError
from graphopt.io.notes import split_provider
from graphopt.io.ordering import cycle_error
from graphopt.io.records import Declaration, GraphRecord, NodeRecord
from graphopt.io.signatures import check_node
from graphopt.ir.graph import Graph
from graphopt.ir.node import MARKER_DOMAIN, Node
from graphopt.ir.notes import NO_NOTES
from graphopt.ir.value import Value

IDENTITY_OPSET = 16  # for a model without standard nodes: the first that passes every kind of value


def build_graph(record: GraphRecord, opsets: dict[str, int], *, is_function: bool = False) -> Graph:
    return _Scope(record, Graph(record.name, opsets=opsets), None).build(is_function)


class _Scope:
    def __init__(self, record: GraphRecord, graph: Graph, outer: _Scope | None) -> None:
        self._record = record
        self._graph = graph
        self._outer = outer
        self._values: dict[str, Value] = {}

    def build(self, is_function: bool = False) -> Graph:
        record, graph, values = self._record, self._graph, self._values
        graph.notes = record.notes
        self._add_inputs()
        for node in record.nodes:
            self._add_node(node)
        for declaration in record.value_info:
            if (value := values.get(declaration.name)) is not None:
                _declare(value, declaration)
        self._set_outputs(is_function)
        for declaration in record.inputs:
            _declare(values[declaration.name], declaration)
        for name, parameters in record.annotations:
            self._annotate(name, parameters)
        return graph

    def _find(self, name: str) -> Value | None:
        scope: _Scope | None = self
        while scope is not None:
            if (value := scope._values.get(name)) is not None:
                return value
            scope = scope._outer
        return None

    def _add_inputs(self) -> None:
        record, graph, values = self._record, self._graph, self._values
        for name, _, _ in record.inputs:
            if not name or name in values:
                problem = f"two inputs named {name!r}" if name else "an input without a name"
                raise ModelError(f"graph {record.name!r} has {problem}")
            values[name] = graph.add_input(name, None, record.initializers.get(name))
        for name, tensor in record.initializers.items():
            if name not in values:
                values[name] = graph.add_initializer(tensor, name)

    def _add_node(self, record: NodeRecord) -> None:
        graph, values = self._graph, self._values
        if not record.op_type or "::" in record.op_type or record.domain == MARKER_DOMAIN:
            raise ModelError(f"{record} has no valid operator name")
        if not record.domain and "" not in graph._store.opsets:
            raise ModelError(f"{record} needs an opset for the default domain, and the model imports none")
        inputs = tuple(map(values.get, record.inputs))
        if not all(inputs):
            inputs = tuple([values.get(name) or self._outer_input(name, record) for name in record.inputs])
        node = Node(graph, record.op_type, inputs, outputs=record.outputs, domain=record.domain, name=record.name)
        if record.bodies:
            node._set_attributes(self._with_bodies(record.attributes))
        else:
            node._attributes = record.attributes  # what a file gives needs no normalizing
        node.overload, node.notes, node.attribute_notes = record.overload, record.notes, record.attribute_notes
        if node.notes is not NO_NOTES:
            node.notes, node.provider = split_provider(node.notes)
        check_node(node)
        if record.bodies or record.domain:
            graph.insert(node)
        else:
            graph._append(node)
        for value in node._outputs:
            if value.name:
                values[value.name] = value
            else:
                value.omitted = True

    def _outer_input(self, name: str, reader: NodeRecord) -> Value | None:
        value = self._find(name)
        if value is None and name:
            raise self._undefined(name, f"{reader} reads")
        return value

    def _undefined(self, name: str, use: str) -> ModelError:
        scope: _Scope | None = self
        while scope is not None:
            for node in scope._record.nodes:
                if name and name in node.outputs:
                    return cycle_error(node)
            scope = scope._outer
        return ModelError(f"{use} {name!r}, which no input, initializer or node defines; export the model again")

    def _with_bodies(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        def built(content: Any) -> Any:
            if isinstance(content, GraphRecord):
                return _Scope(content, Graph(content.name, parent=self._graph), self).build()
            return tuple(map(built, content)) if type(content) is tuple else content

        return {name: built(content) for name, content in attributes.items()}

    def _set_outputs(self, is_function: bool) -> None:
        graph = self._graph
        outputs: list[Value] = []
        returned: set[Value] = set()
        for declaration in self._record.outputs:
            value = self._find(declaration.name)
            if value is None:
                raise self._undefined(declaration.name, f"graph {graph.name!r} returns")
            if value.graph is not graph or (is_function and (value.is_input or value in returned)):
                graph.opsets.setdefault("", IDENTITY_OPSET)
                value = graph.add_node("Identity", [value]).output
            _declare(value, declaration)
            outputs.append(value)
            returned.add(value)
        graph.set_outputs(outputs)

    def _annotate(self, name: str, parameters: tuple[tuple[str, str], ...]) -> None:
        """onnxruntime saves annotations whose tensors it has removed; what dangles is dropped."""
        value = self._find(name)
        if value is not None and (home := value.graph) is not None:
            found = {key: other for key, label in parameters if (other := self._find(label)) and home.sees(other)}
            home.annotate(value, {**value.quantization, **found})


def _declare(value: Value, declaration: Declaration) -> None:
    if declaration.type is not None:
        value.declared = declaration.type
    if declaration.notes is not NO_NOTES:
        value.notes = declaration.notes
