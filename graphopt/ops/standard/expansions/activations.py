"""Activations, and the error function."""

import math
from collections.abc import Sequence
from typing import Any

from graphopt.builder.ops import Ops
from graphopt.builder.skip import require
from graphopt.ir import DType, Value
from graphopt.ops.standard.expansions.support import cast, in_float, widened

# The rational function for erf in single precision that Eigen and XLA use, highest power first.
_ERF_NUMERATOR = (
    2.2905065861350646e-4,
    3.4082910107109506e-3,
    5.095569506238086e-2,
    0.18520832239976145,
    1.128379143519084,
)
_ERF_DENOMINATOR = (
    -1.1791602954361697e-7, 2.3547966471313185e-5, 1.0179625278914885e-3, 1.4070470171167667e-2, 0.11098505178285362,
    0.4974692511006754, 1.0,
)  # fmt: skip


@in_float
def erf(op: Ops, x: Value) -> Value:
    """Within 4e-7 of the true value, and exactly 1 from 4 on, so that Gelu of a large negative number is 0."""
    require(x.dtype is DType.FLOAT, f"its approximation is not precise enough for {x.dtype}")
    x = op.Clip(x, -4.0, 4.0)
    square = op.Mul(x, x)
    ratio = op.Div(op.Mul(x, _polynomial(op, square, _ERF_NUMERATOR)), _polynomial(op, square, _ERF_DENOMINATOR))
    return op.Clip(ratio, -1.0, 1.0)


def _polynomial(op: Ops, x: Value, coefficients: Sequence[float]) -> Value:
    result = op.Add(op.Mul(x, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        result = op.Add(op.Mul(result, x), coefficient)
    return result


@in_float
def gelu(op: Ops, x: Value, *, approximate: str) -> Value:
    """In the order that exporters write and runtimes look for."""
    require(approximate in ("none", "tanh"), "its approximation is unknown")
    if approximate == "tanh":
        cubic = op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), 0.044715))
        curve = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, op.Add(curve, 1.0)), 0.5)


def geglu(op: Ops, gate: Value, x: Value, *, approximate: str) -> Value:
    return cast(op, op.Mul(op.Gelu(widened(op, gate), approximate=approximate), widened(op, x)), x.dtype)


def swish(op: Ops, x: Value, *, alpha: float) -> Value:
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


def swiglu(op: Ops, gate: Value, x: Value, *, alpha: float) -> Value:
    return op.Mul(op.Swish(gate, alpha=alpha), x)


def mish(op: Ops, x: Value) -> Value:
    return op.Mul(x, op.Tanh(op.Softplus(x)))


def hard_swish(op: Ops, x: Value) -> Value:
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@in_float
def hard_sigmoid(op: Ops, x: Value, *, alpha: float, beta: float) -> Value:
    return op.Clip(op.Add(op.Mul(x, alpha), beta), 0.0, 1.0)


@in_float
def softplus(op: Ops, x: Value) -> Value:
    """The exponent is never positive, so nothing overflows."""
    return op.Add(op.Relu(x), op.Log(op.Add(op.Exp(op.Neg(op.Abs(x))), 1.0)))


def softsign(op: Ops, x: Value) -> Value:
    return op.Div(x, op.Add(op.Abs(x), 1.0))


@in_float
def sigmoid_by_exp(op: Ops, x: Value) -> Value:
    return op.Div(1.0, op.Add(op.Exp(op.Neg(x)), 1.0))


@in_float
def sigmoid_by_tanh(op: Ops, x: Value) -> Value:
    return op.Add(op.Mul(op.Tanh(op.Mul(x, 0.5)), 0.5), 0.5)


@in_float
def tanh(op: Ops, x: Value) -> Value:
    return op.Sub(op.Mul(op.Sigmoid(op.Mul(x, 2.0)), 2.0), 1.0)


def relu(op: Ops, x: Value) -> Value:
    return op.Max(x, 0)


def _negative_part(op: Ops, x: Value) -> Value:
    return op.Neg(op.Relu(op.Neg(x)))


@in_float
def elu(op: Ops, x: Value, *, alpha: float) -> Value:
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(_negative_part(op, x)), 1.0), alpha))


@in_float
def selu(op: Ops, x: Value, *, alpha: float, gamma: float) -> Value:
    return op.Mul(op.Elu(x, alpha=alpha), gamma)


@in_float
def celu(op: Ops, x: Value, *, alpha: float) -> Value:
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(op.Div(_negative_part(op, x), alpha)), 1.0), alpha))


@in_float
def leaky_relu(op: Ops, x: Value, *, alpha: float) -> Value:
    return op.Add(op.Relu(x), op.Mul(_negative_part(op, x), alpha))


def prelu_by_choice(op: Ops, x: Value, slope: Value) -> Value:
    return op.Where(op.Less(x, 0), op.Mul(x, slope), x)


def prelu_by_parts(op: Ops, x: Value, slope: Value) -> Value:
    require(slope.array is not None and math.isfinite(slope.array.astype(float).sum()), "its slope may be infinite")
    return op.Add(op.Relu(x), op.Mul(_negative_part(op, x), slope))


@in_float
def thresholded_relu(op: Ops, x: Value, *, alpha: float, **_: Any) -> Value:
    return op.Where(op.Greater(x, alpha), x, 0.0)


@in_float
def shrink(op: Ops, x: Value, *, bias: float, lambd: float) -> Value:
    require(x.dtype.is_float, "it shrinks integers")
    return op.Where(op.Less(x, -lambd), op.Add(x, bias), op.Where(op.Greater(x, lambd), op.Sub(x, bias), 0.0))
