"""Removes optional inputs that hold zeros, which is also their default."""

from graphopt.ir import Node
from graphopt.passes.common.constants import is_zero
from graphopt.rewrite import Rewriter, node_rule, require


@node_rule("Conv", "ConvTranspose", "Gemm", exact=False)
def remove_zero_bias(node: Node, rewriter: Rewriter) -> None:
    """Drop a bias of zeros from a Conv, a ConvTranspose or a Gemm."""
    require(node.op != "Gemm" or node.opset >= 11, "the opset requires it")
    _drop_zeros(node, rewriter, (2,))


@node_rule("RNN", "GRU", "LSTM", exact=False)
def remove_zero_state(node: Node, rewriter: Rewriter) -> None:
    """Remove an all-zero bias or initial state from an RNN, a GRU or an LSTM, with the nodes that shaped it."""
    _drop_zeros(node, rewriter, (3, 5, 6))


def _drop_zeros(node: Node, rewriter: Rewriter, slots: tuple[int, ...]) -> None:
    idle = [slot for slot in slots if (value := node.input(slot)) is not None and is_zero(value)]
    if idle:
        rewriter.begin(node)
        for slot in idle:
            node.graph.set_input(node, slot, None)


RULES = [remove_zero_bias, remove_zero_state]
