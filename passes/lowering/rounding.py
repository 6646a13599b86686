"""Powers and exponentials that decide a discrete result get the nearest float32, on every device."""

from __future__ import annotations

from graphopt.ir import DType, Model, Node, TensorType
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.edits import add_cast
from graphopt.rewrite import Sensitivity, is_reproducible

_ROUNDED_IN_DOUBLE = operators_with(Trait.APPROXIMATED) - {"Log"}
"""onnxruntime's Log is not the nearest float at powers of 2, where models take its floor. NumPy's agrees with it."""


def correctly_rounded(model: Model) -> Model:
    """A model, with inferred shapes, that computes them in double precision. It is a copy, if it has any."""
    if not _approximations(model):
        return model
    model = model.copy()
    for node in _approximations(model):
        graph, result = node.graph, node.output
        inputs = [add_cast(graph, value, DType.DOUBLE, node) for value in node.operands]
        precise = graph.add_node(node.op, inputs, name=node.name, before=node).output
        precise.type = TensorType(DType.DOUBLE, result.shape)
        graph.supersede(result, add_cast(graph, precise, DType.FLOAT, node))
        graph.remove(node)
    return model


def _approximations(model: Model) -> list[Node]:
    sensitive = Sensitivity(model)
    return [
        node
        for node in model.graph.walk()
        if node.op in _ROUNDED_IN_DOUBLE and node.opset >= 7 and node.output.dtype is DType.FLOAT
        if not (model.callee(node) or is_reproducible(node) or _is_cube(node)) and node.output in sensitive
    ]


def _is_cube(node: Node) -> bool:
    """Runtimes multiply it out."""
    exponent = node.operands[-1].array if node.op == "Pow" else None
    return exponent is not None and exponent.size == 1 and exponent.item() == 3
