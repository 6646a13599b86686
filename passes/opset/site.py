"""A node in the middle of its conversion, and the edits that adapters make to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy.typing as npt

from graphopt.errors import UnsupportedError, printable
from graphopt.ir import AttributeRef, DType, Function, Model, Node, Tensor, Value
from graphopt.ops import AttributeKind


@dataclass(frozen=True)
class Site:
    """The node still has the form of the opset before, while its graph is already at the next one.

    New nodes take that next opset's form too, and the later steps convert them like any other.
    """

    node: Node
    model: Model
    function: Function | None
    target: int
    need_allowzero: list[Node] = field(default_factory=list)
    """Reshapes that get the attribute when the graph reaches opset 14, which brought it."""

    def refusal(self, reason: str) -> UnsupportedError:
        place = f" in function {printable(self.function.name)}" if self.function else ""
        return UnsupportedError(f"cannot convert {self.node}{place} to opset {self.target}: {reason}")

    def attribute(self, name: str, default: Any = None) -> Any:
        content = self.node.attributes.get(name, default)
        if isinstance(content, AttributeRef):
            raise self.refusal(f"each call of the function sets its {name!r}")
        return content

    def set(self, **changes: Any) -> None:
        """Set attributes; None removes one."""
        self.node.graph.set_attributes(self.node, changes)

    def add(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Insert a node ahead of this one."""
        return self.node.graph.add_node(op, inputs, attributes, before=self.node).output

    def reshape(self, data: Value, sizes: Value) -> Value:
        """A Reshape in which a size of 0 means 0, if the target has that."""
        node = self.node.graph.add_node("Reshape", [data, sizes], before=self.node)
        self.need_allowzero.append(node)
        return node.output

    def constant(self, data: npt.ArrayLike, dtype: DType = DType.INT64) -> Value:
        """As a node, since a function can hold no initializer."""
        return self.add("Constant", value=Tensor(data, dtype))

    def move_to_input(self, name: str, slot: int, dtype: DType = DType.INT64, *, default: Any = None) -> None:
        """Turn an attribute into an input, if it is set or has a `default`."""
        content = self.node.attributes.get(name, default)
        if content is None:
            return
        value = self._reference(content, dtype) if isinstance(content, AttributeRef) else self.constant(content, dtype)
        self.node.graph.set_input(self.node, slot, value)
        self.set(**{name: None})

    def element_type(self) -> DType:
        """That of the first input."""
        source, result = self.node.operands[0], self.node.output
        dtype = source.dtype or getattr(source.declared, "dtype", None) or getattr(result.declared, "dtype", None)
        if not isinstance(dtype, DType) or not dtype:
            raise self.refusal("the element type of its input is not known")
        return dtype

    def replace(self, *results: Value) -> None:
        """Let these values take the place of the node's outputs, and remove it."""
        node, graph = self.node, self.node.graph
        for old, new in zip(node.outputs, results, strict=False):
            new.type = old.type
            graph.supersede(old, new)
        if (heir := results[0].producer) is not None:
            heir.name, heir.notes = node.name, node.notes
        graph.remove(node)

    def _reference(self, reference: AttributeRef, dtype: DType) -> Value:
        """The function's attribute as a tensor. Unlike the operator, a Constant has no default to fall back on."""
        function = self.function
        assert function is not None
        roots = (self.model.graph, *(other.body for other in self.model.functions.values()))
        calls = (node for root in roots for node in root.walk() if self.model.callee(node) is function)
        given = (call.attributes.get(reference.name) for call in calls)
        if function.attributes.get(reference.name) is None and any(
            content is None or isinstance(content, AttributeRef) for content in given
        ):
            raise self.refusal(f"a call may leave out the function's attribute {reference.name!r}")
        if self.target < 12:
            raise self.refusal(f"the function's attribute {reference.name!r} can become an input only from opset 12")
        value = self.add("Constant", **{f"value_{reference.kind.name.lower()}": reference})
        is_float = reference.kind is AttributeKind.FLOAT
        return self.add("Cast", value, to=dtype) if is_float and dtype is not DType.FLOAT else value


Adapter: TypeAlias = Callable[[Site], None]
