"""Low-level graph edits, which keep objects and store consistent. `Graph` validates each edit first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphopt.ir.node import MARKER_DOMAIN, Node
from graphopt.ir.value import Value

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph

# Values


def adopt(graph: Graph, value: Value) -> None:
    """Make a new value belong to a graph."""
    value._graph = graph
    graph._store.enter_value(value)
    if value._tensor is not None:
        graph._initializers[value] = None


def take_in(graph: Graph, value: Value) -> None:
    """Make a value of another scope, and its annotation, belong to a graph."""
    if (marker := value._annotation) is not None:
        del marker._graph._annotations[marker]
        graph._annotations[marker], marker._graph = None, graph
    value._graph = graph


def forget(graph: Graph, value: Value) -> None:
    """Remove a value that has no edges left."""
    drop_annotation(value)
    graph._initializers.pop(value, None)
    graph._store.leave_value(value)


def drop_annotation(value: Value) -> None:
    if (marker := value._annotation) is not None:
        value._annotation = None
        del marker._graph._annotations[marker]
        leave(marker)


# Nodes


def leave(node: Node) -> None:
    """Take a node and its unused outputs out of the store."""
    for value in node._outputs:
        if value._annotation is not None:
            drop_annotation(value)
    node._graph._store.leave_node(node)


def add_marker(graph: Graph, role: str, attributes: Mapping[str, Any] | None = None) -> Node:
    """A node that only holds uses. It counts as coming after all others."""
    marker = Node(graph, role, (), attributes, outputs=0, domain=MARKER_DOMAIN)
    marker._position = graph._end._position
    graph._store.enter_node(marker)
    return marker


# Edges


def connect_inputs(node: Node, inputs: tuple[Value | None, ...]) -> None:
    """Give a node these inputs, in place of any that it had. New constants among them join its graph."""
    store, previous = node._graph._store, node._inputs
    node._inputs, node._slots = inputs, None
    for value in inputs:
        if value is not None and value._graph is None:
            adopt(node._graph, value)
    store.connect_operands(node)
    if previous:
        kept = set(inputs)
        for value in dict.fromkeys(previous):
            if value is not None and value not in kept:
                store.disconnect(value, node)
    store.record(node)


def redirect(node: Node, old: Value, new: Value) -> None:
    """Make a node read `new` wherever it reads `old`. The edges of its other inputs, which may be thousands, stay."""
    node._replace_input(old, new)
    node._graph._store.reroute(old, new, node)


def _disconnect_inputs(node: Node) -> None:
    store = node._graph._store
    for value in list(store._pred[node]):
        store.disconnect(value, node)


# Bodies


def attach(node: Node, bodies: Iterable[Graph]) -> None:
    for body in bodies:
        body._owner = node
        body._store.connect(body._end.output, node)


def dismantle(body: Graph) -> None:
    """Take a body, and all that is nested in it, out of the store."""
    graphs = body.graphs()
    if body._owner is not None:
        body._store.disconnect(body._end.output, body._owner)
    nodes = [node for graph in graphs for node in (*graph.nodes, graph._end, graph._pins) if node]
    for graph in graphs:
        for value in graph.values():
            drop_annotation(value)
    for node in nodes:
        _disconnect_inputs(node)
    for node in nodes:
        leave(node)
        node._previous = node._next = None
    for graph in graphs:
        for value in dict.fromkeys([*graph._inputs, *graph._initializers]):
            forget(graph, value)
        graph._owner, graph._count, graph._listed = None, 0, None
