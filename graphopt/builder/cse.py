"""The table for common subexpression elimination (CSE): it finds a node that already computes something."""

from collections.abc import Hashable

from graphopt.ir import Graph, Node, Tensor, Value
from graphopt.ir.attributes import attribute_key, is_few_integers
from graphopt.ir.scopes import is_foreign_body
from graphopt.ir.traits import Trait, is_pure

SMALL_BYTES = 1024
"""Constants up to this size are compared by content. Larger ones are compared by identity."""

_FEW_USERS = 4


def contents_key(tensor: Tensor) -> Hashable | None:
    if type(tensor) is Tensor and tensor.dtype.bits and tensor.nbytes <= SMALL_BYTES:
        return tensor.dtype, tensor.shape, tensor.numpy().tobytes()
    return None


class CSETable:
    """A hash table of nodes by operator, inputs and attributes. Entries are checked on lookup, so may be stale."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Graph, Hashable], Node] = {}
        self._constants: dict[Tensor, Hashable] = {}
        self._operations: dict[Hashable, tuple[Hashable, bool] | None] = {}
        """What `_operation` found, since layers repeat their operators and attributes."""
        self._deferred: dict[tuple[Value | None, str], Node] = {}
        """Most nodes are the only user of their kind of some value. Their keys wait until it has another."""

    def add(self, node: Node) -> Node | None:
        """Add a node. If an equivalent node is already in scope, return that one instead."""
        if (value := _read_by_no_peer(node)) is not None:
            self._deferred[value, node.op] = node
            return None
        self._enter_peers(node)
        return self._enter(node)

    def _enter(self, node: Node) -> Node | None:
        key = self._key(node)
        if key is None:
            return None
        duplicate = self._lookup(node, key)
        if duplicate is None:
            self._nodes[node._graph, key] = node
        return duplicate

    def find(self, node: Node) -> Node | None:
        """An equivalent node that is in scope, if there is one."""
        if _read_by_no_peer(node) is not None:
            return None
        self._enter_peers(node)
        key = self._key(node)
        return None if key is None else self._lookup(node, key)

    def _enter_peers(self, node: Node) -> None:
        for value in node._inputs:
            peer = self._deferred.pop((value, node.op), None)
            if peer is not None and peer._next is not None:
                self._enter(peer)

    def agree(self, a: Node, b: Node) -> bool:
        """Whether two nodes compute the same."""
        key = self._key(a)
        return key is not None and key == self._key(b)

    def _lookup(self, node: Node, key: Hashable) -> Node | None:
        graph: Graph | None = node._graph
        while graph is not None:
            duplicate = self._nodes.get((graph, key))
            if (
                duplicate is not None
                and duplicate is not node
                and duplicate.alive
                and duplicate.graph is graph
                and self._key(duplicate) == key
            ):
                return duplicate
            graph = None if graph._parent is None or is_foreign_body(graph) else graph._parent
        return None

    def _key(self, node: Node) -> Hashable | None:
        if node._bodies or (operation := self._memoized_operation(node)) is None:
            return None
        inputs: list[Hashable] = []
        for value in node._inputs:
            inputs.append(value if value is None or value._producer is not None else self._operand(value))
        while inputs and inputs[-1] is None:
            inputs.pop()
        settings, is_commutative = operation
        operands = frozenset(inputs) if is_commutative else tuple(inputs)
        return node.op, operands, settings, len(node._outputs), node.provider

    def _memoized_operation(self, node: Node) -> tuple[Hashable, bool] | None:
        attributes = node._attributes
        if node.domain or node.op == "Dropout" or (attributes and not all(map(is_few_integers, attributes.values()))):
            return _operation(node)
        key = node.op, node._graph._store.opsets.get(""), *attributes.items()
        if key not in self._operations:
            self._operations[key] = _operation(node)
        return self._operations[key]

    def _operand(self, value: Value) -> Hashable:
        if (tensor := value.constant) is None:
            return value
        if tensor not in self._constants:
            self._constants[tensor] = contents_key(tensor)
        return self._constants[tensor] or value


def _operation(node: Node) -> tuple[Hashable, bool] | None:
    """A key for a node's attributes, and whether its operands commute. None if it is not pure."""
    schema = node.schema
    if schema is None or not is_pure(node):
        return None
    settings = {**schema.defaults, **node.attributes}
    attributes = frozenset([(name, attribute_key(content)) for name, content in settings.items()])
    return attributes, Trait.COMMUTATIVE in node.traits


def _read_by_no_peer(node: Node) -> Value | None:
    """A computed operand that no other node of this operator reads, which shows that there is no duplicate."""
    op = node.op
    for value in node._inputs:
        if value is not None and value._producer is not None and len(value._users) <= _FEW_USERS:
            for user in value._users:
                if user.op == op and user is not node:
                    break
            else:
                return value
    return None
