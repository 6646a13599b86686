"""Adds nodes to a graph, and removes what they have replaced."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from graphopt.ir import Graph, Node, Value


class Emitter:
    """`emit("Mul", x, array)` inserts a node before a given one. Unlike `Ops`, it never reuses an equal node."""

    def __init__(self, place: Node | Graph) -> None:
        """Given a graph, it appends to it. Such nodes move up as they gain users."""
        self.graph = place if isinstance(place, Graph) else place.graph
        self.before = None if isinstance(place, Graph) else place

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(op, *inputs, **attributes).output

    def node(self, op: str, *inputs: Any, outputs: int = 1, name: str = "", **attributes: Any) -> Node:
        values = [item if isinstance(item, Value) else Value.of(item) for item in inputs]
        return self.graph.add_node(op, values, attributes, outputs=outputs, name=name, before=self.before)

    def replace(self, result: Value) -> None:
        """Make `result` take the place of the node's output, and remove the node."""
        assert self.before is not None
        graph, operands = self.graph, self.before.operands
        result.type = self.before.output.type
        graph.supersede(self.before.output, result)
        graph.remove(self.before)
        remove_unused(operands)


def set_operand(node: Node, slot: int, new: Value) -> None:
    old = node.input(slot)
    node.graph.set_input(node, slot, new)
    remove_unused([old] if old else [])


def remove_unused(values: Iterable[Value]) -> None:
    """Remove constants and their Transposes that nothing reads any more."""
    for value in values:
        if (graph := value.graph) is None or value.users:
            continue
        if (node := value.producer) is not None and node.op in ("Constant", "Transpose"):
            operands = node.operands
            graph.remove(node)
            remove_unused(operands)
        elif node is None and value.constant is not None:
            graph.remove_initializer(value)
