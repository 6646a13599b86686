"""A matched node, with its settings as Python attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphopt.builder.settings import setting_names, setting_slots
from graphopt.builder.skip import Skip, known
from graphopt.ir import Node, Value


class NodeView:
    """`view.axes` is the setting at any opset, attribute or input: its value, else its default, else None.

    Reading one that is computed at run time declines the match.
    """

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The inputs that are present."""
        return self.node.operands

    @property
    def output(self) -> Value:
        return self.node._outputs[0]

    def get(self, name: str) -> Any:
        return setting(self.node, name)

    if not TYPE_CHECKING:  # the generated views declare each operator's settings

        def __getattr__(self, name: str) -> Any:
            node = self.node
            if name not in setting_names(node.op) and name not in node.attributes:
                schema = node.schema
                if schema is None or name not in schema.attributes:
                    raise AttributeError(f"{node.op} has no attribute {name!r}")
            return setting(node, name)


def setting(node: Node, name: str) -> Any:
    """A setting of any node, as `NodeView` reads it."""
    if name in node._attributes and len(node._inputs) == 1:
        return node._attributes[name]
    schema = node.schema
    slot = setting_slots(node.op, schema).get(name) if schema else None
    if slot is not None:
        value = node.input(slot)
        return None if value is None else _numbers(value, name)
    content = node.get(name)
    if content is None and name == "perm":
        return tuple(reversed(range(known(node.operands[0].rank, "the rank that Transpose reverses"))))
    return content


_SINGLE_NUMBERS = frozenset({"axis", "k", "max", "min", "ratio", "value"})


def _numbers(value: Value, name: str) -> Any:
    numbers = value.ints
    if numbers is None:
        if (array := value.array) is None:
            raise Skip(f"{name} is not constant")
        numbers = tuple(array.ravel().tolist())
    return numbers[0] if name in _SINGLE_NUMBERS and len(numbers) == 1 else numbers
