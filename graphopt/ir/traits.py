"""What holds for an operator in every model: one table for all passes."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphopt.ir.node import Node


class Trait(enum.StrEnum):
    """A fact about an operator that passes may rely on."""

    RANDOM = enum.auto()
    """It draws random numbers, so its nodes are neither merged nor folded."""
    STATEFUL = enum.auto()
    """Equal inputs may give other outputs for some other reason, with the same effect."""
    QUANTIZING = enum.auto()
    """Runtimes read it as an instruction on how to quantize, so it is never folded."""
    WEIGHTED = enum.auto()
    """It sums products of its inputs, as a matrix product or a convolution does. Here half precision pays."""
    NORMALIZATION = enum.auto()
    """It scales its first input by statistics of that input, so the result is of ordinary size."""
    NEEDS_FLOAT32 = enum.auto()
    """It stays in float32 when the model is converted to float16."""


def op_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


COMMUTATIVE = op_names("Add Mul And Or Xor Equal BitwiseAnd BitwiseOr BitwiseXor")
"""Two operands that may swap. Min and Max are absent: runtimes differ in which zero and which NaN they pick."""

UNARY_ELEMENTWISE = op_names(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign "
    "Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
"""One input, and each element of the result depends on that element alone."""

BROADCASTING = op_names(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
    "Mod Mul Or Pow Sub Sum Where Xor"
)
"""Element-wise over inputs that all broadcast against each other, from opset 8 on."""

RESHAPING = op_names("Flatten Reshape Squeeze Unsqueeze")
"""The result is the first input's elements, in the same order."""

REDUCTIONS = op_names(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)

RANDOM = op_names("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")

QUANTIZING = op_names("DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear")
"""Runtimes read these as instructions on how to quantize, so they are never folded."""


def is_random(node: Node) -> bool:
    if node.op == "Dropout":
        training = node.input(2)
        return (training is not None and training.ints != (0,)) or (node.opset < 7 and not node.get("is_test"))
    return node.op in RANDOM or Trait.RANDOM in node.traits


def is_pure(node: Node) -> bool:
    """Whether equal inputs always give equal outputs, its bodies aside. Nothing is assumed of an unknown operator."""
    return node.schema is not None and not is_random(node) and Trait.STATEFUL not in node.traits


def is_deterministic(node: Node) -> bool:
    """Whether a node and all in its bodies are pure."""
    return is_pure(node) and all(is_pure(inner) for body in node.bodies for inner in body.walk())


def divides_by_zero(node: Node) -> bool:
    """Whether it divides integers by a constant with a 0 in it. onnxruntime loads no model that has such a node."""
    divisor = node.input(1) if node.op in ("Div", "Mod") else None
    return divisor is not None and divisor.dtype.is_integer and divisor.array is not None and not divisor.array.all()
