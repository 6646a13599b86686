"""What holds for an operator in every model: one table for all passes."""

from graphopt.ir.node import Node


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
    return node.op in RANDOM


def is_deterministic(node: Node) -> bool:
    """Whether equal inputs always give equal outputs. Nothing is assumed of an operator from outside the standard."""
    inner = (other for body in node.bodies for other in body.walk())
    return all(other.schema is not None and not is_random(other) for other in (node, *inner))


def divides_by_zero(node: Node) -> bool:
    """Whether it divides integers by a constant with a 0 in it. onnxruntime loads no model that has such a node."""
    divisor = node.input(1) if node.op in ("Div", "Mod") else None
    return divisor is not None and divisor.dtype.is_integer and divisor.array is not None and not divisor.array.all()
