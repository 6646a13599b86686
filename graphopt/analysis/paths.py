"""Dominators, cut points and the critical path."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import networkx as nx

from graphopt.analysis.dependencies import node_graph, upstream
from graphopt.errors import GraphError
from graphopt.ir import Graph, Model, Node, Value, scopes
from graphopt.ir.traits import Trait
from graphopt.ops.costs import Uncountable, cost_of

_SOURCE, _SINK = "inputs", "outputs"


def dominators(graph: Graph) -> dict[Node, Node | None]:
    """The immediate dominator of each node that depends on an input: the last node on every path to it."""
    flow = node_graph(graph)
    entered = [node for node in flow if any(value.is_input for value in scopes.reads(node))]
    flow.add_node(_SOURCE)
    flow.add_edges_from((_SOURCE, node) for node in entered)
    found = nx.immediate_dominators(flow, _SOURCE)
    return {node: None if found[node] is _SOURCE else found[node] for node in graph.nodes if node in found}


def cut_points(graph: Graph) -> list[Value]:
    """The intermediate values that lie on every path from the inputs to the outputs, in order."""
    return _on_every_path(graph, list(graph.inputs), list(graph.outputs), lambda value: True)


def critical_path(graph: Graph, cost: Callable[[Node], float] | None = None) -> list[Node]:
    """The chain of dependent nodes whose costs have the largest sum. By default a cost is `operations`."""
    flow, cost = node_graph(graph), cost or operations
    flow.add_edges_from([(_SOURCE, node) for node in flow if not flow.in_degree(node)])
    for _, node, edge in flow.edges(data=True):
        edge["weight"] = cost(node) + 1e-9  # a node that is free still belongs to the path
    path: list[Node] = nx.dag_longest_path(flow, topo_order=[_SOURCE, *graph.nodes] if len(flow) else [])[1:]
    return path


def operations(node: Node) -> float:
    """The node's FLOPs, from inferred shapes. If those are dynamic, the size of its weights is used instead."""
    with contextlib.suppress(Uncountable):
        multiply_adds, others = cost_of(node)
        return 2 * multiply_adds + others
    inner = sum(operations(other) for body in node.bodies for other in body)
    weights = (value.constant for value in node.operands) if Trait.HEAVY in node.traits else ()
    return inner + 1 + 2 * sum(tensor.size for tensor in weights if tensor is not None)


def middle_cut(model: Model) -> Value:
    """The activation at which to split an inferred model into two halves of about the same cost.

    It lies on every path from the first layer to the end of the critical path. Sizes and masks may bypass it.
    """
    graph = model.graph
    path = critical_path(graph)
    layers = [node for node in path if Trait.HEAVY in node.traits] or path
    if not layers:
        raise GraphError("the model has no nodes to split")
    start = next((value for value in layers[0].operands if value.constant is None), layers[0].output)
    candidates = _on_every_path(graph, [start], list(path[-1].outputs), lambda value: value.contents is None)
    # Where a layer begins, no pattern that a runtime fuses is cut in two.
    candidates = [
        value for value in candidates if any(Trait.HEAVY in user.traits for user in value.users)
    ] or candidates
    costs = {node: operations(node) for node in graph}
    half = sum(costs.values()) / 2
    if not candidates:
        raise GraphError("no single value splits this model in two: name the values to split at")
    return min(candidates, key=lambda value: abs(sum(costs[node] for node in upstream(graph, [value])) - half))


def _on_every_path(
    graph: Graph, starts: list[Value], ends: list[Value], counts: Callable[[Value], bool]
) -> list[Value]:
    flow: nx.DiGraph[Any] = nx.DiGraph()
    flow.add_nodes_from([_SOURCE, _SINK])
    flow.add_edges_from([*((_SOURCE, value) for value in starts), *((value, _SINK) for value in ends)])
    for node in graph:
        flow.add_edges_from((value, node) for value in scopes.reads(node) if counts(value))
        flow.add_edges_from((node, value) for value in node.outputs)
    before, item, found = nx.immediate_dominators(flow, _SOURCE), _SINK, []
    while (item := before.get(item, _SOURCE)) is not _SOURCE:
        if isinstance(item, Value) and item not in starts and item not in ends:
            found.append(item)
    return found[::-1]
