"""Convex regions: sets of nodes that can run as one, since no path leaves a region and enters it again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import networkx as nx

from graphopt.analysis.dependencies import node_graph
from graphopt.analysis.extraction import extracted
from graphopt.errors import GraphError
from graphopt.ir import Graph, Model, Node, Value, scopes
from graphopt.manager.target import Target


@dataclass(frozen=True)
class Region:
    """A convex subgraph: its nodes in order, and its input and output values."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    """This includes constants, and values that subgraphs capture."""
    outputs: tuple[Value, ...]

    @staticmethod
    def of(nodes: Iterable[Node]) -> Region:
        inside = set(nodes)
        graphs = {node.graph for node in inside}
        if len(graphs) != 1 or not all(node.alive for node in inside):
            raise GraphError("a region is one or more nodes of the same graph")
        (graph,), ordered = graphs, sorted(inside, key=lambda node: node.position)
        inputs = dict.fromkeys(v for node in ordered for v in scopes.reads(node) if v.producer not in inside)
        outputs = [v for node in ordered for v in node.outputs if any(u.within(graph) not in inside for u in v.users)]
        return Region(tuple(ordered), tuple(inputs), tuple(outputs))

    def as_model(self, source: Model, *, defaults: bool = True) -> Model:
        """A model of its own, with the facts that were inferred in `source`, whose weights it shares.

        It takes those of `inputs` that are no constants, and gives `outputs`. Without `defaults`, all must be fed.
        """
        return extracted(source, self.nodes, self.inputs, self.outputs, defaults=defaults)


def partition(graph: Graph, accepts: Callable[[Node], bool] | Target) -> list[Region]:
    """Partition the accepted nodes, or those legal on a target, into as few convex regions as possible.

    They come in an order in which they can run, and no two depend on each other. A target asks about inferred facts.
    """
    turns = {node: int(_is_accepted(node, accepts)) for node in graph}
    return [Region.of(nodes) for nodes in _stages(graph, turns) if turns[nodes[0]]]


def partition_by(graph: Graph, key: Callable[[Node], str]) -> list[Region]:
    """All the nodes, in convex regions of one key each, in an order in which they can run."""
    keys = {node: key(node) for node in graph}
    turn_of = {name: turn for turn, name in enumerate(sorted({"", *keys.values()}))}
    return [Region.of(nodes) for nodes in _stages(graph, {node: turn_of[name] for node, name in keys.items()})]


def _stages(graph: Graph, turns: dict[Node, int]) -> Iterator[list[Node]]:
    """Groups of nodes take turns, and each runs all of its nodes that are ready."""
    dependencies, period = node_graph(graph), max(turns.values(), default=0) + 1
    stages: dict[Node, int] = {}
    for node in dependencies:
        earliest = max((stages[source] for source in dependencies.predecessors(node)), default=0)
        stages[node] = earliest + (turns[node] - earliest) % period
    _move_later(dependencies, stages, period)
    return (list(nodes) for _, nodes in itertools.groupby(sorted(stages, key=stages.__getitem__), stages.__getitem__))


def _is_accepted(node: Node, accepts: Callable[[Node], bool] | Target) -> bool:
    if isinstance(accepts, Target):
        inner = (other for body in node.bodies for other in body.walk())
        return not any(accepts.why_illegal(other) for other in (node, *inner))
    return bool(accepts(node))


def _move_later(dependencies: nx.DiGraph[Node], stages: dict[Node, int], period: int) -> None:
    """What is computed from constants alone, such as a decoded weight, joins the first region that reads it."""
    of_constants: dict[Node, None] = {}
    for node in dependencies:
        if all(value.constant is not None or value.producer in of_constants for value in scopes.reads(node)):
            of_constants[node] = None
    for node in reversed(of_constants):
        latest = min((stages[reader] for reader in dependencies.successors(node)), default=stages[node])
        stages[node] = latest - (latest - stages[node]) % period
