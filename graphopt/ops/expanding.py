"""The expansions of a node: those of its definition, or onnx's function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from graphopt.builder.expansion import Expansion, alternative_expansions, build_expansion, stand_in_for
from graphopt.builder.ops import Infer
from graphopt.builder.skip import Skip, require
from graphopt.errors import GraphoptError, one_line
from graphopt.ir import AttributeRef, Node, Tensor, TensorType, Value, dims, splice
from graphopt.ops import functions


def expansions_of(node: Node, infer: Infer, opset: int) -> Iterator[Callable[[], Expansion]]:
    """The definition's expansions, or else onnx's function. Each builds at `opset` or a later one, or raises Skip."""
    if node.graph.opset < 7 or any(isinstance(content, AttributeRef) for content in node.attributes.values()):
        return
    if ways := alternative_expansions(node):
        yield from (functools.partial(build_expansion, node, infer, way=way, opset=opset) for way in ways)
    elif node.is_standard and not node.bodies and functions.has_definition(node):
        yield functools.partial(_onnx_function, node, infer)


def _onnx_function(node: Node, infer: Infer) -> Expansion:
    require(all(value.dtype for value in node.operands), "the types of its inputs are not known")
    try:
        raw = functions.definition(node, [value.type if value else None for value in node.inputs])
        body = functions.instantiate(functions.read_definition(node, raw), node)
    except (GraphoptError, RuntimeError, ValueError) as problem:
        raise Skip(one_line(problem)) from problem
    graph = node.graph.sibling(body.opsets)
    inputs = [value and stand_in_for(value, graph) for value in node.inputs]
    copies = dict(zip(body.inputs, [*inputs, *[None] * len(body.inputs)], strict=False))
    splice(body, graph, None, copies)  # type: ignore[arg-type]
    results = (copies[value] for value in body.outputs)
    outputs = [next(results) if value.is_wanted else None for value in node.outputs]
    graph.set_outputs(filter(None, outputs))
    for inner in graph:
        infer(inner)
        _fold_setting(inner)
    for inner in reversed(graph.nodes):
        if not any(value.users for value in inner.outputs):
            graph.remove(inner)
    for value in (value for nested in graph.graphs() for value in nested.values()):
        value.name = ""
    for value in (value for nested in graph.graphs()[1:] for value in (*nested.inputs, *nested.outputs)):
        if value.shape is not None:  # onnxruntime asks for the ranks in a Scan
            value.declared = TensorType(value.dtype, tuple(dims.unknown() for _ in value.shape))
    return Expansion(graph, inputs, outputs, node.inputs)


def _fold_setting(node: Node) -> None:
    """onnx's functions compute their constants, such as the bounds of a Clip, which older opsets need as numbers."""
    tensor = node.output.constant
    if node.op in ("Cast", "CastLike") and node.output.dtype and (array := node.operands[0].array) is not None:
        tensor = Tensor(array.astype(node.output.dtype.numpy)) if array.size == 1 and array.dtype.kind in "fi" else None
    if tensor is not None and not node.output.is_output:
        node.graph.replace_uses(node.output, Value.of(tensor))
