"""A readable text form, for people. Files use ONNX's own formats."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from graphopt.errors import printable
from graphopt.ir.attributes import AttributeRef
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.tensor import SparseTensor, Tensor
from graphopt.ir.value import Value

if TYPE_CHECKING:
    from graphopt.ir.model import Model

_SHOWN_ELEMENTS = 8


def format_model(model: Model) -> str:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model.opsets.items())
    parts = [printable(f"ir {model.ir_version}, opsets: {opsets}"), format_graph(model.graph)]
    for function in model.functions.values():
        parts.append(format_graph(function.body, f"function {function.domain}::{function.name}"))
    return "\n".join(parts)


def format_graph(graph: Graph, title: str = "") -> str:
    """One line a node. Short constants are shown in place of their names."""
    return "\n".join(map(printable, _Printer().graph(graph, title or f"graph {graph.name}", "")))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: Counter[str] = Counter()

    def graph(self, graph: Graph, title: str, indent: str) -> list[str]:
        lines = [f"{indent}{title}({', '.join(map(self._typed, graph.inputs))}) {{"]
        for value in graph.initializers:
            if not _is_shown_inline(value):
                lines.append(f"{indent}  {self._name(value)} = {_tensor(value.initializer)}")
        for node in graph:
            lines += self._node(node, indent + "  ")
        return [*lines, f"{indent}  return {', '.join(map(self._operand, graph.outputs))}", f"{indent}}}"]

    def _node(self, node: Node, indent: str) -> list[str]:
        arguments = [*map(self._operand, node.inputs)]
        bodies = []
        for name, content in node.attributes.items():
            graphs = [item for item in (content if isinstance(content, tuple) else [content]) if type(item) is Graph]
            bodies += [(name, body) for body in graphs]
            if not graphs:
                arguments.append(f"{name}={format_attribute(content)}")
        results = ", ".join(self._typed(value) if value.is_wanted else "_" for value in node.outputs)
        lines = [f"{indent}{results} = {node.op}({', '.join(arguments)})"]
        return lines + [line for name, body in bodies for line in self.graph(body, name, indent + "  ")]

    def _name(self, value: Value) -> str:
        if value not in self._names:
            repeats = self._taken[value.name]
            self._taken[value.name] += 1
            self._names[value] = f"{value.name}%{repeats}" if repeats or not value.name else value.name
        return self._names[value]

    def _typed(self, value: Value) -> str:
        known = value.type or value.declared
        return f"{self._name(value)}: {known}" if known else self._name(value)

    def _operand(self, value: Value | None) -> str:
        if value is None:
            return "_"
        return _tensor(value.initializer) if _is_shown_inline(value) else self._name(value)


def _is_shown_inline(value: Value) -> bool:
    tensor = value.initializer
    return type(tensor) is Tensor and tensor is value.constant and tensor.size <= _SHOWN_ELEMENTS and bool(value.users)


def _tensor(tensor: Tensor | None) -> str:
    assert tensor is not None
    if isinstance(tensor, SparseTensor):
        return f"sparse {tensor.dtype}{list(tensor.shape)}"
    if tensor.size > _SHOWN_ELEMENTS:
        return f"{tensor.dtype}{list(tensor.shape)}"
    elements = ", ".join(repr(item) if isinstance(item, str) else str(item) for item in tensor.numpy().flat)
    return f"{tensor.dtype}{list(tensor.shape) if tensor.shape else ''}{{{elements}}}"


def format_attribute(content: Any) -> str:
    if isinstance(content, tuple):
        return f"[{', '.join(map(format_attribute, content[:16]))}{', ...' if len(content) > 16 else ''}]"
    if isinstance(content, Tensor):
        return _tensor(content)
    if isinstance(content, AttributeRef):
        return f"@{content.name}"
    if isinstance(content, float):
        return f"{content:.7g}"
    return repr(content) if isinstance(content, str) else str(content)
