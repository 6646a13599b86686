"""A node's inputs and attributes while it is converted to an older opset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphopt.ir import AttributeRef, Node, Value
from graphopt.ops import OperatorSchema
from graphopt.rewrite import Skip, require

Rewrite: TypeAlias = Callable[..., Value | Sequence[Value]]
"""Given a builder at the opset before the step and the form's inputs, it computes the outputs."""

Step: TypeAlias = Callable[["Form"], Rewrite | None]
"""It edits the form, or returns a rewrite if that takes more than one node, or raises Skip."""


@dataclass
class Form:
    """The inputs and attributes that a node would have at some version. Editing them leaves the node as it is."""

    node: Node
    schema: OperatorSchema
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    target: int

    @property
    def data(self) -> Value:
        return self.node.operands[0]

    def input(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def set_input(self, slot: int, value: Value | None) -> None:
        self.inputs += [None] * (slot + 1 - len(self.inputs))
        self.inputs[slot] = value
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()

    def get(self, name: str) -> Any:
        content = self.attributes.get(name, self.schema.defaults.get(name))
        require(not isinstance(content, AttributeRef), f"each call of the function sets its {name!r}")
        return content

    def take(self, name: str) -> Any:
        """Remove an attribute, and return it or its default."""
        content = self.get(name)
        self.attributes.pop(name, None)
        return content

    def numbers(self, slot: int) -> tuple[Any, ...] | None:
        """The elements of an input that must be constant. None if it is omitted."""
        if (value := self.input(slot)) is None:
            return None
        if value.ints is not None:
            return value.ints
        if value.array is None:
            name = self.schema.inputs[slot].name
            raise Skip(f"its input {name!r} is computed at run time, which needs opset {self.schema.since}")
        return tuple(value.array.ravel().tolist())

    def take_numbers(self, slot: int) -> tuple[Any, ...] | None:
        numbers = self.numbers(slot)
        self.set_input(slot, None)
        return numbers

    def needs(self, condition: object, what: str) -> None:
        """Refuse unless the condition holds; `what` is the thing that the older version lacks."""
        require(condition, f"{what} needs opset {self.schema.since}")
