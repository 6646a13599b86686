"""Fuses activation functions that exporters write as formulas."""

import math

from graphopt.ir import DType, Node, Value
from graphopt.passes.common.signs import sign_of_zero_is_unseen
from graphopt.passes.fusions.scalar_arithmetic import is_near, polynomial, require_fusable_type, scaled, with_scalar
from graphopt.rewrite import Match, Ops, P, known, require, rule

x, argument, number = P.var("x"), P.var("argument"), P.scalar("number")

_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENTS = {"Erf": {1: math.sqrt(0.5)}, "Tanh": {1: _TANH_SLOPE, 3: _TANH_SLOPE * 0.044715}}

curve = P.op({"Erf", "Tanh"}, argument)
gate, halved = curve + 1, x * 0.5 | x / 2
GELU = x * gate * 0.5 | (x * gate) / 2 | (x / 2) * gate | x * (gate / 2 | curve * 0.5 + 0.5) | halved * curve + halved


def gelu_source(m: Match) -> tuple[Value, Node]:
    """The input of a match of `GELU`, and its Erf or Tanh. Declines if it is not a Gelu."""
    require_fusable_type(m[x])
    found, wanted = polynomial(m[argument], m[x]), _GELU_ARGUMENTS[m[curve].op]
    same = found.keys() == wanted.keys() and all(is_near(found[n], wanted[n], m[x].dtype) for n in wanted)
    require(same, "the coefficients are not Gelu's")
    if m.root.op == "Add":  # this form gives 0 where Gelu gives -0, which a sum of products does not pass on
        summed = all(user.op in ("Conv", "Gemm", "MatMul") for user in m.root.output.users)
        require(summed or sign_of_zero_is_unseen(m.root.output), "the sign of a zero could change")
    return m[x], m[curve].node


@rule(GELU, opset=20, exact=False)
def fuse_gelu(m: Match, op: Ops) -> Value:
    """`x * (1 + erf(x / sqrt(2))) / 2` is Gelu, and so is its approximation by tanh."""
    source, function = gelu_source(m)
    return op.Gelu(source, approximate="tanh" if function.op == "Tanh" else None)


clip = P.Clip(argument)


def _hard_sigmoid(m: Match, op: Ops, factor: float) -> Value:
    """`Clip(slope * x + offset, 0, top) * factor`, where the factor brings the top to 1."""
    source, top = m[argument], known(m[clip].max, "the upper bound")
    require_fusable_type(source)
    require(m[clip].min == 0, "it does not clip at 0")
    require(factor > 0 and is_near(top * factor, 1, source.dtype), "the result does not end at 1")
    slope, offset = 1.0, 0.0
    if shifted := with_scalar(source, "Add"):
        source, offset = shifted
    if stretched := scaled(source):
        source, slope = stretched
    if not offset and (shifted := with_scalar(source, "Add")):
        source, offset = shifted[0], shifted[1] * slope
    require(offset, "without an offset, Clip keeps the sign of a zero, and HardSigmoid does not")
    require(2**-16 < abs(slope / top) < 2**16 and abs(offset / top) < 2**16, "a coefficient is extreme")
    return op.HardSigmoid(source, alpha=slope / top, beta=offset / top)


def _factor(m: Match) -> float:
    return m.number(number) if m.root.op == "Mul" else 1 / (m.number(number) or math.inf)


@rule(clip | clip / number | clip * number, exact=False)
def fuse_hard_sigmoid(m: Match, op: Ops) -> Value:
    """`Clip(x + 3, 0, 6) / 6` and `Clip(a * x + b, 0, 1)` are HardSigmoid."""
    return _hard_sigmoid(m, op, _factor(m) if number in m else 1)


@rule((x * clip) / number | x * clip * number, exact=False)
def fuse_gating_hard_sigmoid(m: Match, op: Ops) -> Value:
    """`x * Clip(y + 3, 0, 6) / 6` is `x * HardSigmoid(y)`."""
    return op.Mul(m[x], _hard_sigmoid(m, op, _factor(m)))


hard_sigmoid = P.HardSigmoid(x)


@rule(x * hard_sigmoid, opset=14, exact=False)
def fuse_hard_swish(m: Match, op: Ops) -> Value:
    """`x * HardSigmoid(x)` with a slope of 1/6 is HardSwish."""
    require_fusable_type(m[x])
    require(is_near(m[hard_sigmoid].alpha, 1 / 6, m[x].dtype) and m[hard_sigmoid].beta == 0.5, "it has another slope")
    return op.HardSwish(m[x])


@rule(x * P.Sigmoid(x | x * number), opset=24, exact=False)
def fuse_swish(m: Match, op: Ops) -> Value:
    """`x * Sigmoid(alpha * x)` is Swish."""
    require_fusable_type(m[x])
    return op.Swish(m[x], alpha=m.number(number) if number in m else None)


@rule(x * P.Tanh(P.Softplus(x)), opset=18, exact=False)
def fuse_mish(m: Match, op: Ops) -> Value:
    """`x * Tanh(Softplus(x))` is Mish."""
    return op.Mish(m[x])


_SOFTPLUS_IS_LINEAR = 16
"""Beyond this, Softplus(x) rounds to x in single precision."""


@rule(P.Where(P.Greater(x, number), x, P.Softplus(x)), exact=False)
def fuse_softplus(m: Match, op: Ops) -> Value:
    """`Where(x > 20, x, Softplus(x))`, as PyTorch guards against overflow, is Softplus."""
    require(m[x].dtype is DType.FLOAT, "the type is not float")
    require(m.number(number) >= _SOFTPLUS_IS_LINEAR, "the threshold changes the result")
    return op.Softplus(m[x])


@rule(x / (P.Abs(x) + 1), exact=False)
def fuse_softsign(m: Match, op: Ops) -> Value:
    """`x / (1 + Abs(x))` is Softsign."""
    require_fusable_type(m[x])
    return op.Softsign(m[x])


leak = x * number


@rule(
    P.Max(x, leak)
    | P.Max(leak, x)
    | P.Where(P.op({"Greater", "GreaterOrEqual"}, x, 0), x, leak)
    | P.Where(P.op({"Less", "LessOrEqual"}, x, 0), leak, x),
    exact=False,
)
def fuse_leaky_relu(m: Match, op: Ops) -> Value:
    """`Max(x, alpha * x)` and `Where(x > 0, x, alpha * x)` are LeakyRelu."""
    require_fusable_type(m[x])
    require(0 < m.number(number) < 1, "the slope is not between 0 and 1")
    return op.LeakyRelu(m[x], alpha=m.number(number))


RULES = [
    fuse_gelu,
    fuse_hard_sigmoid,
    fuse_gating_hard_sigmoid,
    fuse_hard_swish,
    fuse_swish,
    fuse_mish,
    fuse_softplus,
    fuse_softsign,
    fuse_leaky_relu,
]
