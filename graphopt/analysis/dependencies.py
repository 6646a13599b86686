"""Dependencies between the nodes of one graph. A subgraph's captured values count as inputs of its owner node."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import networkx as nx

from graphopt.errors import printable
from graphopt.io.names import name_nodes
from graphopt.ir import Graph, Node, Value, scopes


def node_graph(graph: Graph, *, by_name: bool = False) -> nx.DiGraph[Any]:
    """A node-to-node DiGraph that you may change: vertices have `op` and `label`, and edges have `values`.

    With `by_name`, vertices are unique strings and `values` is text, as GraphML and Graphviz need.
    """
    nodes = graph.nodes
    names = name_nodes(nodes) if by_name else ()
    keys: dict[Node, Any] = {node: node for node in nodes}
    for index, (node, name) in enumerate(zip(nodes, names, strict=False)):
        keys[node] = f"{index} {printable(name or node.op_type)}".replace(":", "_")  # Graphviz reads ":" as a port
    result: nx.DiGraph[Any] = nx.DiGraph()
    result.add_nodes_from((keys[node], {"op": printable(node.op), "label": printable(node.op_type)}) for node in nodes)
    for node in nodes:
        passed: dict[Node, list[Value]] = {}
        for value in dict.fromkeys(scopes.reads(node)):
            if value.producer is not None and value.graph is graph:
                passed.setdefault(value.producer, []).append(value)
        for source, values in passed.items():
            text = ", ".join(printable(value.name) for value in values)
            result.add_edge(keys[source], keys[node], values=text if by_name else values)
    return result


def upstream(graph: Graph, values: Iterable[Value], *, stop: Container[Value] = ()) -> list[Node]:
    """The nodes that some values depend on, in topological order. The search ends at the values in `stop`."""
    view = graph.networkx()

    def sources(item: Node | Value) -> Iterable[Node | Value]:
        return () if item in stop else view.predecessors(item)

    root: Any = object()
    starts = [value for value in values if value.graph is not None]
    edges = nx.generic_bfs_edges(view, root, neighbors=lambda item: iter(starts if item is root else sources(item)))
    found = {item for _, item in edges}
    return [node for node in graph.nodes if node in found]
