"""Shorter forms of sums, products and powers."""

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.rewrite import Match, Ops, P, require, rule

_WIDE_FLOATS = (DType.FLOAT, DType.DOUBLE)
_SMALLEST_FACTOR = 2.0**-16
_CANCELLATION = 0.25
_LARGEST_CONSTANT = 1 << 16
_LARGEST_HALF_TERM = 15
"""Added to the largest float16, this still rounds back to it."""

x, y, a, b, c = P.var("x"), P.var("y"), P.const("a"), P.const("b"), P.const("c")


def _require_no_larger(first: Array, second: Array) -> None:
    """Constants that lie along different axes would merge into their outer product."""
    size = np.prod(np.broadcast_shapes(first.shape, second.shape))
    require(size <= max(first.size, second.size), "the merged constant would be larger than both")


def _as_type(number: Array, value: Value) -> Array:
    """A constant worked out in double precision, in the value's type. Declines if it overflows or underflows there."""
    dtype = value.dtype.numpy
    rounded = number.astype(dtype)
    lost = (number != 0) & (np.abs(number) < np.finfo(dtype).tiny)
    require(np.isfinite(rounded).all() and not lost.any(), "the merged constant is out of range")
    return np.asarray(rounded)


scaled, divided = x * a, x / a


@rule(P.Mul(scaled | divided, b) | P.Div(scaled | divided, b), exact=False)
def merge_constant_factors(m: Match, op: Ops) -> Value:
    """Reassociate `x * a * b` to `x * (a * b)`, divisions too, unless the first step could overflow or underflow."""
    first, second = m.array(a), m.array(b)
    _require_no_larger(first, second)
    if m[a].dtype.is_integer:
        require(scaled in m and m.root.op == "Mul", "integer division discards the remainder")
        return op.Mul(m[x], np.asarray(first * second))
    require(m[a].dtype in (*_WIDE_FLOATS, DType.FLOAT16), "the type is too narrow")
    first = first.astype(np.float64) ** (1 if scaled in m else -1)
    second = second.astype(np.float64) ** (1 if m.root.op == "Mul" else -1)
    require(np.all(first * second != 0), "a factor is zero")
    require(np.all((np.abs(first) <= 1) | (np.abs(second) >= 1)), "the first step could overflow alone")
    smallest = _SMALLEST_FACTOR if m[a].dtype in _WIDE_FLOATS else 1
    require(np.all((np.abs(first) >= smallest) | (np.abs(second) <= 1)), "the first step could underflow alone")
    return op.Mul(m[x], _as_type(first * second, m[a]))


raised, lowered = x + a, x - a


@rule(P.Add(raised | lowered, b) | P.Sub(raised | lowered, b), exact=False)
def merge_constant_terms(m: Match, op: Ops) -> Value:
    """Reassociate `x + a + b` to `x + (a + b)`, subtractions too, unless the constants cancel."""
    first, second = m.array(a), m.array(b)
    _require_no_larger(first, second)
    if not m[a].dtype.is_integer:
        require(m[a].dtype in (*_WIDE_FLOATS, DType.FLOAT16), "the type is too narrow")
        first, second = first.astype(np.float64), second.astype(np.float64)
    first, second = first if raised in m else -first, second if m.root.op == "Add" else -second
    total = np.asarray(first + second)
    if m[a].dtype.is_integer:
        return op.Add(m[x], total)
    # Adding a large number and taking it off again is how some models round.
    largest = np.maximum(np.abs(first), np.abs(second))
    require(
        np.all((np.abs(total) >= _CANCELLATION * largest) | ((largest <= 1) & (total != 0))), "the constants cancel"
    )
    harmless = _LARGEST_CONSTANT if m[a].dtype in _WIDE_FLOATS else _LARGEST_HALF_TERM
    require(np.all((first * second >= 0) | (largest <= harmless)), "the first step could overflow alone")
    return op.Add(m[x], _as_type(total, m[a]))


@rule(P.Mul(P.Add(P.Mul(x, a), b), c), exact=False)
def distribute_constant_factor(m: Match, op: Ops) -> Value:
    """`(x * a + b) * c` is `x * (a * c) + b * c`, for a positive `c` of ordinary size."""
    require(m[c].dtype in _WIDE_FLOATS, "it is not a wide float")
    scale, shift, factor = (m.array(part).astype(np.float64) for part in (a, b, c))
    _require_no_larger(scale, factor)
    _require_no_larger(shift, factor)
    require(np.all(factor > 0), "the sign of a zero could change")
    require(np.all((np.abs(scale) <= 1) | (factor >= 1)), "the first step could overflow alone")
    require(np.all((factor >= _SMALLEST_FACTOR) & (factor <= _LARGEST_CONSTANT)), "the factor is extreme")
    return op.Add(op.Mul(m[x], _as_type(scale * factor, m[c])), _as_type(shift * factor, m[c]))


negated = P.Neg(y) | y * -1


@rule(P.Add(x, negated) | P.Sub(x, negated), shared=True)
def absorb_negated_term(m: Match, op: Ops) -> Value:
    """`x + -y` is `x - y`, and `x - -y` is `x + y`."""
    return op.Sub(m[x], m[y]) if m.root.op == "Add" else op.Add(m[x], m[y])


@rule(P.Mul(P.Neg(x), a) | P.Div(P.Neg(x), a) | P.Neg(P.Mul(x, a) | P.Div(x, a)))
def absorb_negated_factor(m: Match, op: Ops) -> Value:
    """A negation next to a constant factor or divisor goes into the constant."""
    require(m[a].dtype.is_float, "the most negative integer has no opposite")
    step = next(node for node in m.nodes if node.op != "Neg")
    return op.like(step, m[x], np.asarray(-m.array(a)))


inverse = P.Reciprocal(y) | 1 / y | y**-1


@rule(P.Mul(x, inverse), exact=False)
def divide_directly(m: Match, op: Ops) -> Value:
    """`x * (1 / y)` is `x / y`."""
    require(m[y].dtype in _WIDE_FLOATS, "the reciprocal of an integer or a narrow float loses too much")
    return op.Div(m[x], m[y])


@rule(P.Reciprocal(P.Div(x, y)), exact=False)
def invert_quotient(m: Match, op: Ops) -> Value:
    """`1 / (x / y)` is `y / x`."""
    require(m[y].dtype in _WIDE_FLOATS, "the quotient of narrow floats may overflow alone")
    return op.Div(m[y], m[x])


@rule(P.Mul(P.Abs(x), P.Abs(x)) | P.Pow(P.Abs(x) | P.Neg(x), 2), shared=True)
def square_ignores_sign(m: Match, op: Ops) -> Value:
    """The square of `abs(x)` or of `-x` is the square of `x`."""
    require(m[x].dtype.is_float, "the most negative integer has no opposite")
    return op.Mul(m[x], m[x]) if m.root.op == "Mul" else op.like(m.root, m[x], m.root.inputs[1])


RULES = [
    merge_constant_factors,
    merge_constant_terms,
    distribute_constant_factor,
    absorb_negated_term,
    absorb_negated_factor,
    divide_directly,
    invert_quotient,
    square_ignores_sign,
]
