"""Scoping rules: a node may read a value only if it is in scope and is computed earlier."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphopt.errors import GraphError
from graphopt.ir import order
from graphopt.ir.node import Node
from graphopt.ir.value import Value

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph


def encloses(outer: Graph | None, inner: Graph | None) -> bool:
    """Whether `inner` is `outer` or is nested in it."""
    while inner is not None and inner is not outer:
        inner = inner._parent
    return inner is not None


def is_foreign_body(graph: Graph) -> bool:
    """Whether it is a body of an operator other than the standard's control flow.

    Such an operator may find the body's values by name, read their declared shapes, or run it as a model of its own.
    So names and declarations stay, and the body shares nothing more with the graphs around it than it did.
    """
    return graph._owner is not None and graph._owner.op not in ("If", "Loop", "Scan", "SequenceMap")


def reads(node: Node) -> list[Value]:
    """A node's inputs, and the values that its bodies capture."""
    found = list(node.operands)
    for body in node._bodies:
        found += body.captures()
    return found


def is_new_constant(value: Value) -> bool:
    return value._graph is None and value._tensor is not None and not value._is_input


def require_visible(value: Value, graph: Graph) -> None:
    if not encloses(value._graph, graph) and not is_new_constant(value):
        raise GraphError(f"{value.name!r} is not in scope in graph {graph.name!r}")


def require_free_bodies(node: Node, bodies: Iterable[Graph]) -> None:
    for body in bodies:
        if body._owner is not None or body._parent is not node._graph or not body._end.alive:
            raise GraphError(f"a body of {node} must be new, with that node's graph as its parent")


def make_available(values: Iterable[Value | None], reader: Node) -> bool:
    """Check that `reader` may read the values, and move later producers ahead of it. Returns whether any moved."""
    graph, moved = reader._graph, False
    for value in values:
        if value is None:
            continue
        if value._graph is not graph:
            require_visible(value, graph)
        producer = value._producer
        if producer is not None:
            anchor = reader if producer._graph is graph else reader.within(producer._graph)
            if anchor is not None and producer._position >= anchor._position:
                _move_ahead(producer, anchor)
                moved = True
    return moved


def _move_ahead(producer: Node, anchor: Node) -> None:
    graph = anchor._graph
    late, pending = {producer}, [producer]
    while pending:
        node = pending.pop()
        if node is anchor:
            raise GraphError(f"{producer} depends on {anchor}, so this edit would make a cycle")
        for value in reads(node):
            source = value._producer
            if source and source._graph is graph and source._position >= anchor._position and source not in late:
                late.add(source)
                pending.append(source)
    for node in sorted(late, key=lambda node: node._position):
        order.unlink(node)
        order.link(node, anchor, graph._end)
