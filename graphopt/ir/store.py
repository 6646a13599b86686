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
        self.has_bodies = False
        """Whether it has ever held one. If not, no one needs to look for them."""
        self.observers: list[Observer] = []

    def enter_node(self, node: Node) -> None:
        """Add a node with its outputs. Its inputs are connected later."""
        items, sources, targets = self._node, self._pred, self._succ
        items[node], sources[node] = NOBODY, {}
        outputs = targets[node] = {}
        for value in node._outputs:
            items[value] = outputs[value] = NOBODY
            sources[value] = {node: NOBODY}
            value._users = targets[value] = {}
            value._graph = node._graph
            self.edits += 1

    def enter_value(self, value: Value) -> None:
        self._node[value], self._pred[value] = NOBODY, {}
        value._users = self._succ[value] = {}
        self.edits += 1

    def leave_node(self, node: Node) -> None:
        """Remove a node with its edges and its outputs, which nothing reads."""
        items, sources, targets = self._node, self._pred, self._succ
        for value in sources.pop(node):
            del targets[value][node]
            for observer in self.observers:
                observer.released(value)
        for value in node._outputs:
            del items[value], sources[value], targets[value]
            value._users, value._graph = NOBODY, None
        del items[node], targets[node]
        self.edits += 1 + len(node._outputs)

    def leave_value(self, value: Value) -> None:
        """Remove a value that nothing reads."""
        del self._node[value], self._pred[value], self._succ[value]
        value._users, value._graph = NOBODY, None
        self.edits += 1

    def reroute(self, old: Value, new: Value, user: Node) -> None:
        """Move the edge into a user from one value to another."""
        sources = self._pred[user]
        self._succ[new][user] = sources[new] = NOBODY
        del self._succ[old][user], sources[old]
        self.edits += 1
        for observer in self.observers:
            observer.released(old)
            observer.changed(user)

    def connect(self, source: Node | Value, target: Node | Value) -> None:
        self._succ[source][target] = self._pred[target][source] = NOBODY

    def connect_operands(self, node: Node) -> None:
        sources, targets = self._pred[node], self._succ
        for value in node._inputs:
            if value is not None:
                targets[value][node] = sources[value] = NOBODY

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
