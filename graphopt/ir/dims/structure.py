"""Decomposes an expression, for a pass that computes it with nodes."""

from graphopt.ir.dims.division import common_factor, divide_exactly
from graphopt.ir.dims.expr import Dim, FunctionCall, polynomial, terms_of


def decompose(dim: Dim) -> tuple[str, tuple[Dim, ...]] | None:
    """The last operation that computes it, such as `+`, `//` or `min`, and its operands. None if it has no parts."""
    if isinstance(dim, int):
        return None
    if isinstance(dim, FunctionCall):
        return dim.function, dim.arguments
    terms = terms_of(dim)
    if any(factor < 0 for _, factor in dim.terms):
        gained = polynomial({monomial: factor for monomial, factor in terms.items() if factor > 0})
        return "-", (gained, gained - dim)
    if dim.constant:
        return "+", (dim - dim.constant, dim.constant)
    atoms, factor = common_factor(dim)
    shared = factor if factor > 1 else atoms[0] if atoms else 1
    if shared not in (1, dim) and (rest := divide_exactly(dim, shared)) is not None:
        return "*", (rest, shared)
    first = polynomial(dict(dim.terms[:1]))
    return ("+", (first, dim - first)) if len(terms) > 1 else None


def as_linear(dim: Dim) -> tuple[Dim | None, int, int] | None:
    """`base, factor, offset` if it is `base * factor + offset` with no sum in `base`. A number has no base."""
    terms = terms_of(dim)
    offset = terms.pop((), 0)
    if len(terms) > 1:
        return None
    return polynomial(dict.fromkeys(terms, 1)) if terms else None, sum(terms.values()), offset
