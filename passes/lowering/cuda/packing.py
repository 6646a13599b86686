"""Products with dequantized weights, as the operator whose weights stay packed on a GPU."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Model, Node, Value
from graphopt.passes.common.edits import remove_with_sources
from graphopt.passes.lowering.compact import BLOCK_UNIT, Matrix, product_weights
from graphopt.runtime.compact import Blocked, join_bytes


def with_packed_products(model: Model) -> Model | None:
    """A copy of an inferred model with a MatMulNBits for each such product, if it has any."""
    if not _products(model):
        return None
    model = model.copy()
    model.graph.opsets.setdefault("com.microsoft", 1)
    stored: dict[object, tuple[list[Value | None], dict[str, int]] | None] = {}
    for node, weights in _products(model).items():
        if (key := (weights.key, node.output.dtype, node.graph)) not in stored:
            source = weights.read()
            stored[key] = _operands(source, node) if isinstance(source, Blocked) else None
        if (found := stored[key]) is not None:
            _replace(node, *found)
    return model


def _products(model: Model) -> dict[Node, Matrix]:
    nodes = [node for node in model.graph.walk() if node.op in ("MatMul", "Gemm") and node.opset >= 7]
    found = {node: product_weights(model, node) for node in nodes}
    return {node: weights for node, weights in found.items() if weights and weights.dtype.is_integer}


def _operands(source: Blocked, node: Node) -> tuple[list[Value | None], dict[str, int]] | None:
    real, columns = node.output.dtype.numpy, len(source.codes)
    if source.scales.dtype != real and real != np.float32:
        return None
    block = -(-source.block // BLOCK_UNIT) * BLOCK_UNIT  # only one that covers the whole depth is no multiple
    missing = source.scales.shape[1] * block * source.bits // 8 - source.codes.shape[1]
    codes = np.pad(source.codes, [(0, 0), (0, missing)]).reshape(columns, -1, block * source.bits // 8)
    zeros = None if source.zeros is None else Value.of(join_bytes(source.zeros, source.bits))
    attributes = {"K": source.depth, "N": columns, "bits": source.bits, "block_size": block}
    return [Value.of(codes), Value.of(source.scales.astype(real)), zeros], attributes


def _replace(node: Node, weights: list[Value | None], attributes: dict[str, int]) -> None:
    graph, inputs = node.graph, [node.operands[0], *weights]
    result = graph.add_node(
        "MatMulNBits", inputs, attributes, domain="com.microsoft", name=node.name, before=node
    ).output
    if (bias := node.input(2)) is not None:
        result = graph.add_node("Add", [result, bias], before=node).output
    graph.supersede(node.output, result)
    remove_with_sources(node)
