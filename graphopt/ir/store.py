"""The networkx graph that holds a graph and all the bodies nested in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

import networkx as nx

from graphopt.ir.node import Node
from graphopt.ir.registry import default_registry
from graphopt.ir.value import NOBODY, Value

if TYPE_CHECKING:
    DiGraph = nx.DiGraph[Node | Value]
else:
    DiGraph = nx.DiGraph


class Observer(Protocol):
    """Is notified of each edit as it happens. It must not edit the graph."""

    def changed(self, node: Node) -> None:
        """The node was inserted or moved, or its inputs, outputs or attributes changed."""

    def released(self, value: Value) -> None:
        """The value lost a user."""


class Store(DiGraph):
    """Edges run from a node to each output, and from a value to each user, in whichever body that user is.

    A body's end marker has an edge to a token value that its owner reads, so that reachability crosses scopes and the
    graph stays bipartite. Rows are written directly: `add_edge` and its attribute dicts would double the cost of
    loading a model.
    """

    _node: dict[Any, Any]
    _succ: dict[Any, dict[Any, Any]]
    _pred: dict[Any, dict[Any, Any]]

    def __init__(self, opsets: dict[str, int] | None = None) -> None:
        super().__init__()
        self.opsets = {} if opsets is None else opsets
        self.registry = default_registry()
        self.edits = 0
        self.observers: list[Observer] = []

    def enter_node(self, node: Node) -> None:
        self._node[node], self._pred[node], self._succ[node] = NOBODY, {}, {}

    def enter_value(self, value: Value) -> None:
        self._node[value], self._pred[value] = NOBODY, {}
        value._users = self._succ[value] = {}
        self.edits += 1

    def leave(self, item: Node | Value) -> None:
        """Remove an item whose edges are already gone."""
        del self._node[item], self._pred[item], self._succ[item]
        if type(item) is Value:
            item._users, item._graph = NOBODY, None
        self.edits += 1

    def connect(self, source: Node | Value, target: Node | Value) -> None:
        self._succ[source][target] = self._pred[target][source] = NOBODY

    def disconnect(self, source: Node | Value, target: Node | Value) -> None:
        del self._succ[source][target], self._pred[target][source]
        if type(source) is Value:
            for observer in self.observers:
                observer.released(source)

    def record(self, node: Node | None = None) -> None:
        self.edits += 1
        if node is not None:
            for observer in self.observers:
                observer.changed(node)

    def view(self) -> DiGraph:
        view: Any = nx.DiGraph()
        view._node, view._adj, view._pred = self._node, self._succ, self._pred
        frozen: DiGraph = nx.freeze(view)
        return frozen
