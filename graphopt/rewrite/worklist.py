"""The worklist: the nodes still to visit. Each edit adds its neighbours."""

from collections import OrderedDict

from graphopt.ir import Graph, Node, Value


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
        if node.is_marker:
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
                if node not in self._waiting:
                    self._waiting.add(node)
                    self._stack.append(node)
            self._touched.clear()
        while self._stack:
            node = self._stack.pop()
            self._waiting.discard(node)
            if node.alive:
                return node
        return None

    def postpone(self, node: Node) -> None:
        """Keep a node for another look, once nothing else is waiting."""
        self._postponed[node] = None

    def pop_postponed(self) -> Node | None:
        while self._postponed:
            node, _ = self._postponed.popitem(last=False)
            if node.alive:
                return node
        return None

    def remove_orphans(self, *nodes: Node | None) -> None:
        """Dead code elimination: remove these nodes if they are unused, and all that edits have left unused."""
        self._released += [node.output for node in nodes if node is not None and node.outputs]
        while self._released:
            value = self._released.pop()
            graph, producer = value.graph, value.producer
            if graph is None or (producer is not None and producer.is_marker):
                continue
            if value.users:
                # A last user may now fuse with the producer.
                if producer is not None and (user := value.sole_user) is not None and not user.is_marker:
                    self._touched[user] = None
            elif producer is None:
                if not value.is_input:
                    graph.remove_initializer(value)
            elif not any(output.users for output in producer.outputs):
                graph.remove(producer)
            else:
                self._touched[producer] = None
