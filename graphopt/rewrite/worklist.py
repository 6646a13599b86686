"""The worklist: the nodes still to visit. Each edit adds its neighbours."""

from collections import OrderedDict

from graphopt.ir import Graph, Node, Value
from graphopt.ir.node import MARKER_DOMAIN


class Worklist:
    """Observes a graph. Nodes come in graph order, and those that an edit touched come first."""

    def __init__(self, graph: Graph) -> None:
        self._stack = list(graph.walk())[::-1]
        self._waiting = set(self._stack)
        self._touched: dict[Node, None] = {}
        self._postponed: OrderedDict[Node, None] = OrderedDict()
        self._released: list[Value] = []
        self.stale: set[Node] = set()
        """Nodes whose outputs' facts need inferring again."""

    def __len__(self) -> int:
        return len(self._stack)

    def changed(self, node: Node) -> None:
        if node.domain == MARKER_DOMAIN:
            owner = node.graph.owner
            if owner is None:
                return
            node = owner
        self.stale.add(node)
        self._touched[node] = None

    def released(self, value: Value) -> None:
        self._released.append(value)

    def pop(self) -> Node | None:
        if self._touched:
            for node in reversed(self._touched):
                if node not in self._waiting and node._next is not None:
                    self._waiting.add(node)
                    self._stack.append(node)
            self._touched.clear()
        while self._stack:
            node = self._stack.pop()
            self._waiting.discard(node)
            if node._next is not None:
                return node
        return None

    def postpone(self, node: Node) -> None:
        """Keep a node for another look, once nothing else is waiting."""
        self._postponed[node] = None

    def pop_postponed(self) -> Node | None:
        while self._postponed:
            node, _ = self._postponed.popitem(last=False)
            if node._next is not None:
                return node
        return None

    def remove_orphans(self, *nodes: Node | None) -> None:
        """Dead code elimination: remove these nodes if they are unused, and all that edits have left unused."""
        released = self._released
        for node in nodes:
            if node is not None and node._next is not None and node._outputs:
                released.append(node._outputs[0])
        while released:
            value = released.pop()
            graph, producer = value._graph, value._producer
            if graph is None:
                continue
            if producer is None:
                if not value._users and not value._is_input:
                    graph.remove_initializer(value)
            elif producer.domain == MARKER_DOMAIN:
                continue
            elif value._users:
                if len(value._users) == 1:  # a last user may now fuse with the producer
                    (user,) = value._users
                    if user.domain != MARKER_DOMAIN:
                        self._touched[user] = None
            elif len(producer._outputs) == 1 or not any(output._users for output in producer._outputs):
                graph.remove(producer)
            else:
                self._touched[producer] = None
