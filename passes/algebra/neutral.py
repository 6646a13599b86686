"""Identity elements, and operators that cancel or are idempotent.

`x * 0`, `x - x` and `x / x` are absent on purpose: NaN and infinity break them.
"""

from graphopt.ir import DType, Value
from graphopt.passes.common.signs import is_never_negative, is_never_negative_zero, sign_of_zero_is_unseen
from graphopt.rewrite import Match, Ops, P, require, rule

x = P.var("x")


@rule(x * 1 | x / 1 | x**1 | x - 0.0 | x + -0.0 | P.And(x, 1) | P.Or(x, 0) | P.Xor(x, 0))
def remove_neutral_operand(m: Match, op: Ops) -> Value:
    """Remove `x * 1`, `x / 1`, `x ** 1`, `x - 0`, `x + -0`, `x and true`, `x or false` and `x xor false`."""
    return m[x]


@rule(x + 0.0)
def remove_added_zero(m: Match, op: Ops) -> Value:
    """Remove `x + 0`, which turns -0 into 0, where `x` is never -0 or no user depends on the sign."""
    require(is_never_negative_zero(m[x]) or sign_of_zero_is_unseen(m.root.output), "it clears the sign of a zero")
    return m[x]


@rule(P.Max(x, float("-inf")) | P.Max(float("-inf"), x) | P.Min(x, float("inf")) | P.Min(float("inf"), x))
def remove_infinite_bound(m: Match, op: Ops) -> Value:
    """Remove `max(x, -inf)` and `min(x, inf)`."""
    return m[x]


@rule(P.op({"Max", "Min", "Sum", "Mean"}, x) | P.op({"Max", "Min", "And", "Or"}, x, x))
def remove_single_operand(m: Match, op: Ops) -> Value:
    """Remove Max, Min, Sum and Mean of one operand, and Max, Min, And and Or of an operand with itself."""
    return m[x]


@rule(P.Neg(P.Neg(x)) | P.Not(P.Not(x)) | P.BitwiseNot(P.BitwiseNot(x)), shared=True)
def cancel_involution(m: Match, op: Ops) -> Value:
    """Two negations cancel."""
    return m[x]


_ROUNDING = {"Floor", "Ceil", "Round"}
inner = P.op({"Abs", "Relu", "Sign", *_ROUNDING})


@rule(P.op({"Abs", "Relu", "Sign", *_ROUNDING}, inner), shared=True)
def remove_repeated_operator(m: Match, op: Ops) -> Value:
    """Remove a second Abs, Relu or Sign, and rounding what is already whole."""
    require(m.root.op == m[inner].op or {m.root.op, m[inner].op} <= _ROUNDING, "the second one has an effect")
    return m[inner].output


@rule(P.op(_ROUNDING, x))
def remove_rounding_of_integers(m: Match, op: Ops) -> Value:
    """Remove Floor, Ceil and Round of an integer that was cast to a float."""
    source = m[x].producer
    require(source and source.op == "Cast" and source.operands[0].dtype.is_integer, "it may have a fraction")
    return m[x]


@rule(P.Abs(x) | P.Relu(x))
def remove_idle_rectifier(m: Match, op: Ops) -> Value:
    """Remove Abs and Relu of a value that is never negative."""
    require(m[x].dtype is not DType.UNDEFINED and is_never_negative(m[x]), "it may be negative")
    return m[x]


RULES = [
    remove_neutral_operand,
    remove_added_zero,
    remove_infinite_bound,
    remove_single_operand,
    cancel_involution,
    remove_repeated_operator,
    remove_rounding_of_integers,
    remove_idle_rectifier,
]
