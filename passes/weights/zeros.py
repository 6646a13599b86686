"""Optional inputs that hold the zeros which their absence means."""

from graphopt.ir import Node, Value
from graphopt.ir.traits import RESHAPING
from graphopt.passes.weights.edits import is_dense
from graphopt.rewrite import Rewriter, node_rule, require

_MOVING = frozenset({*RESHAPING, "Cast", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose"})
_REACH = 6


@node_rule("Conv", "ConvTranspose", "Gemm", exact=False)
def remove_zero_bias(node: Node, rewriter: Rewriter) -> None:
    """Drop a bias of zeros from a Conv, a ConvTranspose or a Gemm."""
    require(node.op != "Gemm" or node.opset >= 11, "the opset requires it")
    _drop_zeros(node, rewriter, (2,))


@node_rule("RNN", "GRU", "LSTM", exact=False)
def remove_zero_state(node: Node, rewriter: Rewriter) -> None:
    """Drop a bias or an initial state of zeros from an RNN, a GRU or an LSTM, with the nodes that gave it its shape."""
    _drop_zeros(node, rewriter, (3, 5, 6))


def _drop_zeros(node: Node, rewriter: Rewriter, slots: tuple[int, ...]) -> None:
    idle = [slot for slot in slots if (value := node.input(slot)) is not None and is_zero(value)]
    if idle:
        rewriter.begin(node)
        for slot in idle:
            node.graph.set_input(node, slot, None)


def is_zero(value: Value) -> bool:
    """Whether every element is 0, in a constant or in something made by moving the elements of one."""
    for _ in range(_REACH):
        node = value.producer
        if is_dense(value):
            array = value.array
            return array is not None and array.dtype.kind in "fiu" and not array.flat[:1].any() and not array.any()
        if node is not None and node.op == "ConstantOfShape":
            fill = node.get("value")
            return fill is None or not fill.numpy().any()
        if node is None or node.op not in _MOVING:
            break
        value = node.operands[0]
    return False


RULES = [remove_zero_bias, remove_zero_state]
