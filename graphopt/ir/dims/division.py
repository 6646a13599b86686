"""Quotients and remainders. A divisor is assumed to be non-zero, since a model that divides by zero does not run."""

import functools
import math

from graphopt.ir.dims.bounds import lower_bound, upper_bound
from graphopt.ir.dims.expr import Dim, Expr, FunctionCall, Monomial, polynomial, terms_of
from graphopt.ir.dims.functions import maximum

_MAX_STEPS = 32


@functools.lru_cache(maxsize=4096)
def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """The polynomial `q` with `q * b == a`, if there is one."""
    if not isinstance(b, Expr):
        terms = terms_of(a)
        if b == 0 or any(factor % b for factor in terms.values()):
            return None
        return polynomial({monomial: factor // b for monomial, factor in terms.items()})
    quotient: Dim = 0
    for _ in range(_MAX_STEPS):
        if not isinstance(a, Expr):
            return quotient if a == 0 else None
        (top, x), (bottom, y) = a.terms[0], b.terms[0]
        monomial = without(top, bottom)
        if monomial is None or x % y:
            return None
        step = polynomial({monomial: x // y})
        quotient, a = quotient + step, a - step * b
    return None


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """What is left of a product of atoms when others are taken out; None if it lacks one."""
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def common_factor(*dims: Dim) -> tuple[Monomial, int]:
    """The atoms and the number that divide every term of every dimension."""
    terms = [term for dim in dims for term in terms_of(dim).items()]
    shared: Monomial = ()
    for atom in terms[0][0]:
        if all(without(monomial, (*shared, atom)) is not None for monomial, _ in terms):
            shared += (atom,)
    return shared, math.gcd(*[factor for _, factor in terms])


@functools.lru_cache(maxsize=4096)
def floor_divide(a: Dim, b: Dim) -> Dim:
    if not isinstance(b, Expr):
        return _divide_by_number(a, b)
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    monomial, number = common_factor(a, b)
    if monomial or number > 1:
        shared = polynomial({monomial: number})
        top, bottom = divide_exactly(a, shared), divide_exactly(b, shared)
        if top is not None and bottom is not None:
            return top // bottom
    low, high = lower_bound(a), upper_bound(a)
    if low >= 0 and lower_bound(b) >= 0:
        return 0 if lower_bound(b - a) > 0 else FunctionCall("//", (a, b), 0, high // max(1, lower_bound(b)))
    reach = max(-low, high)
    return FunctionCall("//", (a, b), -reach, reach)


def _divide_by_number(a: Dim, b: int) -> Dim:
    if not isinstance(a, Expr):
        return a // b
    if b < 0:
        return floor_divide(-a, -b)
    terms = terms_of(a)
    whole = polynomial({monomial: factor // b for monomial, factor in terms.items()})
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    shared = math.gcd(b, *[factor for _, factor in rest.terms])
    if shared > 1:
        reduced = polynomial({monomial: factor // shared for monomial, factor in terms_of(rest).items()})
        return whole + reduced // (b // shared)
    for (inner, *others), factor in rest.terms:
        if factor == 1 and not others and isinstance(inner, FunctionCall) and inner.function == "//":
            top, bottom = inner.arguments
            if isinstance(bottom, int):
                return whole + (top + (rest - inner) * bottom) // (bottom * b)
    low, high = lower_bound(rest) // b, upper_bound(rest) // b
    return whole + (low if low == high else FunctionCall("//", (rest, b), low, high))


@functools.lru_cache(maxsize=4096)
def modulo(a: Dim, b: Dim) -> Dim:
    """The remainder with the sign of the divisor, as in Python."""
    if isinstance(b, int):
        if b < 0:
            return -(-a % -b)
        a = polynomial({monomial: factor % b for monomial, factor in terms_of(a).items()})
    if isinstance(quotient := a // b, int):
        return a - b * quotient
    if divide_exactly(a, b) is not None:
        return 0
    return FunctionCall("%", (a, b), min(0, lower_bound(b) + 1), max(0, upper_bound(b) - 1))


def divide_truncating(a: Dim, b: Dim) -> Dim | None:
    """The quotient rounded toward zero, as ONNX's Div gives it. None if the sign of the divisor is unknown."""
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    if lower_bound(b) < 0:
        return divide_truncating(-a, -b) if upper_bound(b) <= 0 else None
    return maximum(a, 0) // b - maximum(-a, 0) // b
