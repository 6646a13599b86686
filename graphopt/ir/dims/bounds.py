"""Lower and upper bounds of symbolic dimensions."""

import functools
import math

from graphopt.ir.dims.expr import Atom, Dim, Expr, FunctionCall

_CASE_DEPTH = 4


def lower_bound(dim: Dim) -> int:
    """A number that is at most the dimension, in every run."""
    if not isinstance(dim, Expr):
        return dim
    return dim.lower if isinstance(dim, Atom) else _least(dim, _CASE_DEPTH)


def upper_bound(dim: Dim) -> int:
    """A number that is at least the dimension, in every run."""
    return dim.upper if isinstance(dim, Atom) else -lower_bound(-dim)


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` in every run."""
    return lower_bound(b - a) >= 0


def may_equal(a: Dim, b: Dim) -> bool:
    """False if the two differ in every run."""
    if isinstance(a, Atom) and isinstance(b, int):
        return a.lower <= b <= a.upper
    gap = a - b
    if not isinstance(gap, Expr):
        return gap == 0
    if gap.constant % math.gcd(*[factor for _, factor in gap.terms]):
        return False
    return lower_bound(gap) <= 0 <= upper_bound(gap)


@functools.lru_cache(maxsize=4096)
def _least(dim: Dim, depth: int) -> int:
    """Intervals miss that `n - min(n, 5)` is not negative, so open up one call at a time."""
    if not isinstance(dim, Expr):
        return dim
    best = dim.lower
    for monomial, factor in dim.terms if depth else ():
        call = monomial[0]
        if len(monomial) > 1 or not isinstance(call, FunctionCall):
            continue
        rest = dim - call * factor
        if call.function in ("min", "max"):
            cases = [_least(rest + argument * factor, depth - 1) for argument in call.arguments]
            return max(best, max(cases) if (call.function == "max") == (factor > 0) else min(cases))
        if call.function == "//" and isinstance(divisor := call.arguments[1], int):
            slack = divisor - 1 if factor > 0 else 0
            scaled = _least(rest * divisor + (call.arguments[0] - slack) * factor, depth - 1)
            return max(best, -(-scaled // divisor))
    return best
