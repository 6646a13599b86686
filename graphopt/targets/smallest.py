"""The fewest nodes that onnxruntime still loads, and runs no slower."""

import math

from graphopt.ir import DType, Expr, Node, dims
from graphopt.manager import Rewrite
from graphopt.manager.target import Objection, Target
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.onnxruntime_opsets import LAST_FAST_ATTENTION
from graphopt.targets.portability import is_portable, type_signature

_CHANNEL_BLOCK = 8
SMALL_FAN_IN = 48
"""Up to this many products for each result, kernels for blocks of channels gain nothing."""


def lacks_kernel(rewrite: Rewrite) -> str | None:
    for node in rewrite.added:
        if not is_portable(node) and not any(_stands_in_for(old, node) for old in rewrite.matched):
            return f"onnxruntime has no kernel for {node.op} on {node.output.dtype}"
    return None


def _stands_in_for(old: Node, new: Node) -> bool:
    return old.op == new.op and type_signature(new).items() <= type_signature(old).items()


def slow_swish(rewrite: Rewrite) -> str | None:
    """onnxruntime 1.32 multiplies by an alpha of 1 too. Next to a matrix product that pass is lost in the noise."""
    for node in rewrite.formed("Swish"):
        if "alpha" not in node.attributes and made_by(node.operands[0], "Conv", "BatchNormalization"):
            return "it would slow a convolutional network"
    return None


def slow_attention(rewrite: Rewrite) -> str | None:
    for node in rewrite.formed("Attention"):
        if node.opset > LAST_FAST_ATTENTION:
            return "onnxruntime has no kernel for Attention at this opset"
        shape = node.operands[0].shape or (2, 2)
        heads = shape[1] if len(shape) == 4 else node.get("q_num_heads", 1)
        pairs = shape[0] * heads
        several = dims.lower_bound(pairs) > 1 or (isinstance(pairs, Expr) and all(n > 1 for _, n in pairs.terms))
        if isinstance(heads, int) and not several:
            return "onnxruntime would run a single head on a single thread"
    return None


def slow_without_image(rewrite: Rewrite) -> str | None:
    """onnxruntime 1.32 has kernels that work on blocks of channels, but only for float images."""
    for new in rewrite.added:
        if new.op in ("AveragePool", "Conv", "MaxPool") and new.output.rank == 3 and new.output.dtype is DType.FLOAT:
            images = [old for old in rewrite.matched if old.op == new.op and old.output.rank == 4]
            if any(map(_works_on_blocks, images)):
                return "onnxruntime runs it faster over two axes"
    return None


def _works_on_blocks(node: Node) -> bool:
    if node.op == "Conv":
        weight = node.operands[1].constant
        return bool(node.get("group") > 1 or weight is None or math.prod(weight.shape[1:]) > SMALL_FAN_IN)
    channels = (node.output.shape or (0, 0))[1]
    return not isinstance(channels, int) or channels % _CHANNEL_BLOCK == 0


def about_new_nodes(*objections: Objection) -> Objection:
    """Several objections as one, which is cheap for the many rewrites that only remove nodes."""

    def first_reason(rewrite: Rewrite) -> str | None:
        for objection in objections if rewrite.added else ():
            if reason := objection(rewrite):
                return reason
        return None

    return first_reason


TARGET = Target(
    name="smallest",
    doc=__doc__,
    objections=[about_new_nodes(lacks_kernel, slow_swish, slow_attention, slow_without_image)],
)
