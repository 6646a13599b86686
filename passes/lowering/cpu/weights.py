"""Weights that a file stores in a compact form, expanded once so that they can be packed."""

from __future__ import annotations

import graphlib
import math

from graphopt.errors import GraphoptError
from graphopt.ir import DType, Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.cpu.groups import is_builtin, is_on_cpu
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.runtime.executor import evaluate

MAX_EXPANDED_BYTES = 2 << 30
"""For a whole model. The weights beyond this are expanded in every run, one at a time."""

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_DECODING = frozenset(
    {"Add", "BitShift", "BitwiseAnd", "Cast", "DequantizeLinear", "Mul", "QuantizeLinear", "Sub"}
    | {"Gather", "Pad", "Reshape", "Slice", "Transpose", "Unsqueeze"}
)
_MAX_STEPS = 32


@graph_pass
def expand_weights(model: Model, context: Context) -> None:
    """Compute a product's weights now where they are decoded from constants, as from float16 or from integers.

    Constant folding leaves those alone, for the sake of the file's size.
    """
    room = MAX_EXPANDED_BYTES
    for graph in executed_graphs(model):
        for node in graph:
            weights = node.input(1) if node.op in _PRODUCTS and is_on_cpu(node) else None
            if weights is None or weights.dtype is not DType.FLOAT or not (steps := _decoding(model, weights)):
                continue
            sizes = [size if isinstance(size, int) else room for size in weights.shape or (room,)]
            if 4 * math.prod(sizes) <= room and all(map(_fold, steps)):
                room -= 4 * math.prod(sizes)
                context.count("expand_weights")


def _decoding(model: Model, weights: Value) -> list[Node]:
    """The nodes that make the weights from constants, in order. None of them, unless that is all they do."""
    steps: set[Node] = set()
    pending = [weights] if weights.constant is None else []
    while pending:
        value = pending.pop()
        node = value.producer
        if node is None or node.op not in _DECODING or value.is_output or not is_builtin(model, node):
            return []
        if node not in steps:
            steps.add(node)
            pending += [operand for operand in node.operands if operand.constant is None]
        if len(steps) > _MAX_STEPS:
            return []
    # A transposed constant is as good as one, and may share its memory with other uses.
    if all(step.op in ("Transpose", "Reshape") for step in steps):
        return []
    return list(graphlib.TopologicalSorter({step: _sources(step) & steps for step in steps}).static_order())


def _sources(node: Node) -> set[Node]:
    return {value.producer for value in node.operands if value.producer}


def _fold(node: Node) -> bool:
    try:
        (array,) = evaluate(node)
    except GraphoptError:  # left for a run to report
        return False
    node.graph.replace_uses(node.output, Value.of(array))
    node.graph.remove(node)
    return True
