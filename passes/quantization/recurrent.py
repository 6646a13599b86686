"""LSTMs as onnxruntime's DynamicQuantizeLSTM."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.quantization.emit import remove_unused
from graphopt.passes.quantization.layers import Weight
from graphopt.passes.quantization.plan import Encoding

_INPUTS = 8


def write_dynamic_lstms(encodings: Mapping[Weight, Encoding]) -> set[Weight]:
    """Replace each LSTM of which both weights are given, and return those weights."""
    by_node: dict[Node, list[Weight]] = {}
    for weight in encodings:
        by_node.setdefault(weight.layers[0].node, []).append(weight)
    complete = {node: weights for node, weights in by_node.items() if len(weights) == 2}
    for node, weights in complete.items():
        graph, operands = node.graph, node.operands
        inputs = [node.input(slot) for slot in range(_INPUTS)]
        for weight in sorted(weights, key=lambda weight: weight.layers[0].slot):
            codes = weight.from_matrix(encodings[weight].codes.numpy()).swapaxes(1, 2)
            steps = np.tile(encodings[weight].steps.numpy().ravel(), (len(codes), 1))
            inputs[weight.layers[0].slot] = Value.of(codes)
            inputs += [Value.of(steps), Value.of(np.zeros(steps.shape, np.int8))]
        attributes = {name: content for name, content in node.attributes.items() if name != "layout"}
        new = graph.add_node(
            "DynamicQuantizeLSTM", inputs, attributes, outputs=len(node.outputs), domain="com.microsoft", before=node
        )
        new.name = node.name
        for old, result in zip(node.outputs, new.outputs, strict=True):
            result.type, result.omitted = old.type, old.omitted
            graph.supersede(old, result)
        graph.remove(node)
        remove_unused(operands)
    return {weight for weights in complete.values() for weight in weights}
