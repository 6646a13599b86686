"""BatchNormalization, scales and shifts go into the weights next to them."""

import numpy as np

from graphopt.ir import DType, Node, Value, dims
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.weights.absorption import DOWNSTREAM, UPSTREAM, AbsorptionSearch
from graphopt.passes.weights.affine import STEPS, affine_step
from graphopt.passes.weights.edits import commit, rounded
from graphopt.rewrite import Rewriter, known, node_rule, require

_SHORTEST_RUN = 16
"""onnxruntime's BatchNormalization works channel by channel, which is slow if each has only a few elements."""


@node_rule("BatchNormalization", exact=False)
def fold_batch_normalization(node: Node, rewriter: Rewriter) -> None:
    """Fold a BatchNormalization into the Conv, ConvTranspose, Gemm or normalization that feeds it."""
    _fold_upstream(node, rewriter)


@node_rule("Mul", "Div", "Add", "Sub", exact=False, late=True, with_constant=True)
def fold_into_earlier_weights(node: Node, rewriter: Rewriter) -> None:
    """Fold a constant scale or shift into the weights before it, such as attention's scale into the query weights.

    It passes views, Transpose, Split, pools, sums and products, and a positive scale passes Relu and LeakyRelu.
    """
    _fold_upstream(node, rewriter)


def _fold_upstream(node: Node, rewriter: Rewriter) -> None:
    producer = _operand(node).producer
    require(producer is not None and producer.op in UPSTREAM, "no weight is within reach")
    source, affine = affine_step(node)
    commit(rewriter, node, source, AbsorptionSearch().upstream(source, node, affine), same_elements=True)


@node_rule(*STEPS, exact=False, late=True, with_constant=True)
def fold_into_later_weights(node: Node, rewriter: Rewriter) -> None:
    """Fold a constant scale, shift or BatchNormalization into the Conv, ConvTranspose, Gemm or MatMul that reads it.

    A shift stays before a padded Conv. So does the end of a spelled-out Gelu or normalization, which runtimes fuse.
    """
    require(all(user.op in DOWNSTREAM for user in node.output.users), "no weight is within reach")
    source, affine = affine_step(node)
    require(not _ends_fusable_pattern(node), "it is the last step of a pattern that runtimes fuse")
    require(affine.is_moderate or node.op == "BatchNormalization", "the step alone could overflow or underflow")
    require(source.dtype.bits >= 32, "the step may be what keeps a narrow float in range")
    commit(rewriter, node, source, AbsorptionSearch().downstream(node.output, affine), same_elements=False)


@node_rule("Add", "Sub", "Mul", "Div", exact=False, late=True, with_constant=True)
def scale_and_shift_to_batch_normalization(node: Node, rewriter: Rewriter) -> None:
    """A scale and a shift for each channel, in either order, are one BatchNormalization."""
    inner = known(_operand(node).producer, "the first step")
    require(inner.op in STEPS[:4] and (inner.op in ("Mul", "Div")) != (node.op in ("Mul", "Div")), "it is not a pair")
    require(inner.output.sole_user is node and inner.graph is node.graph, "the first step is used elsewhere")
    shape = known(node.output.shape, "the shape")
    require(node.output.dtype is DType.FLOAT and len(shape) >= 3, "it is not a float image or sequence")
    require(dims.upper_bound(dims.product(shape[2:])) >= _SHORTEST_RUN, "each channel has few elements")
    (source, first), (_, second) = affine_step(inner), affine_step(node)
    require({first.axis, second.axis} - {None} == {1 - len(shape)}, "the constants do not lie along the channels")
    require(first.is_moderate and second.is_moderate, "a step alone could overflow or underflow")
    ones = np.ones(max(first.size, second.size))
    scale, shift = ones, 0 * ones
    for step in (first, second):
        scale, shift = (scale, shift) if step.scale is None else (scale * step.scale, shift * step.scale)
        shift = shift if step.shift is None else shift + step.shift
    require(first.shift is None or np.abs(first.shift).max() <= 256, "the shift would cancel with the product")
    require(np.all(shift != 0) and not second.may_flip, "the sign of a zero could change")
    op = rewriter.builder(node)
    constants = [rounded(part, DType.FLOAT) for part in (scale, shift, 0 * ones, ones)]
    result = op.BatchNormalization(source, *constants, epsilon=2.0**-30)  # 1 + epsilon rounds to 1
    rewriter.replace(node, {node.output: result}, op, matched=[inner])


def _operand(step: Node) -> Value:
    first = step.operands[0]
    return first if first.constant is None else step.operands[1]


def _ends_fusable_pattern(step: Node) -> bool:
    """Whether a step is the half of `x * (1 + erf(...))`, or the gain or offset after `x / sqrt(...)`."""
    node = _operand(step).producer
    if node is not None and step.op == "Add" and node.op == "Mul":
        return any(_is_standardized(value) for value in node.operands)
    if node is None or step.op != "Mul":
        return False
    gates = [value.producer for value in node.operands if value.producer and value.producer.op == "Add"]
    is_gelu = node.op == "Mul" and any(made_by(term, "Erf", "Tanh") for gate in gates for term in gate.operands)
    return is_gelu or _is_standardized(node.output)


def _is_standardized(value: Value) -> bool:
    node = value.producer
    if node is not None and node.op == "Cast":
        node = node.operands[0].producer
    return node is not None and node.op == "Div" and made_by(node.operands[1], "Sqrt") is not None


RULES = [
    fold_batch_normalization,
    fold_into_earlier_weights,
    fold_into_later_weights,
    scale_and_shift_to_batch_normalization,
]
