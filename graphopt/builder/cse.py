"""The table for common subexpression elimination (CSE): it finds a node that already computes something."""

from collections.abc import Hashable

from graphopt.ir import Graph, Node, Tensor, Value
from graphopt.ir.attributes import attribute_key
from graphopt.ir.scopes import is_foreign_body
from graphopt.ir.traits import Trait, is_pure

SMALL_BYTES = 1024
"""Constants up to this size are compared by content. Larger ones are compared by identity."""


def contents_key(tensor: Tensor) -> Hashable | None:
    if type(tensor) is Tensor and tensor.dtype.bits and tensor.nbytes <= SMALL_BYTES:
        return tensor.dtype, tensor.shape, tensor.numpy().tobytes()
    return None


class CSETable:
    """A hash table of nodes by operator, inputs and attributes. Entries are checked on lookup, so may be stale."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Graph, Hashable], Node] = {}
        self._constants: dict[Tensor, Hashable] = {}

    def add(self, node: Node) -> Node | None:
        """Add a node. If an equivalent node is already in scope, return that one instead."""
        key = self._key(node)
        if key is None:
            return None
        duplicate = self._lookup(node, key)
        if duplicate is None:
            self._nodes[node.graph, key] = node
        return duplicate

    def find(self, node: Node) -> Node | None:
        """An equivalent node that is in scope, if there is one."""
        key = self._key(node)
        return None if key is None else self._lookup(node, key)

    def agree(self, a: Node, b: Node) -> bool:
        """Whether two nodes compute the same."""
        key = self._key(a)
        return key is not None and key == self._key(b)

    def _lookup(self, node: Node, key: Hashable) -> Node | None:
        graph: Graph | None = node.graph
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
            graph = None if is_foreign_body(graph) else graph.parent
        return None

    def _key(self, node: Node) -> Hashable | None:
        schema = node.schema
        if schema is None or node.bodies or not is_pure(node):
            return None
        inputs = [value and self._operand(value) for value in node.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        operands = frozenset(inputs) if Trait.COMMUTATIVE in node.traits else tuple(inputs)
        attributes: Hashable = ()
        if schema.attributes or node.attributes:
            settings = {**schema.defaults, **node.attributes}
            attributes = frozenset([(name, attribute_key(content)) for name, content in settings.items()])
        return node.op, operands, attributes, len(node.outputs), node.provider

    def _operand(self, value: Value) -> Hashable:
        if value.producer is not None or (tensor := value.constant) is None:
            return value
        if tensor not in self._constants:
            self._constants[tensor] = contents_key(tensor)
        return self._constants[tensor] or value
