"""The nodes next to a value, and whether two nodes do the same."""

from collections.abc import Hashable

from graphopt.ir import Node, Value, attribute_key
from graphopt.ops import Trait


def made_by(value: Value, *ops: str) -> Node | None:
    """The value's producer, if it is one of these operators."""
    node = value.producer
    return node if node is not None and node.op in ops else None


def following(value: Value, op: str) -> tuple[Value, Value] | None:
    """If nothing but one Mul or Add reads the value: its other operand, and its result."""
    node = value.sole_user
    if node is None or node.op != op or node.graph is not value.graph:
        return None
    others = [other for other in node.operands if other is not value]
    return (others[0], node.output) if others else None


def counts_from_zero(value: Value) -> bool:
    """Whether it is a Range of 0, 1, 2 and so on."""
    node = made_by(value, "Range")
    return node is not None and (node.operands[0].ints, node.operands[2].ints) == ((0,), (1,))


def reads_quantized(node: Node) -> bool:
    return any(value.producer and Trait.QUANTIZING in value.producer.traits for value in node.operands)


def operation(node: Node) -> Hashable:
    """Equal for nodes of one operator and the same attributes, whether or not they spell out the defaults."""
    settings = {**(node.schema.defaults if node.schema else {}), **node.attributes}
    return node.op, frozenset((name, attribute_key(content)) for name, content in settings.items())
