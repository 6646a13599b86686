"""Substitution and evaluation of symbolic dimensions."""

import operator
from collections.abc import Callable, Mapping

from graphopt.errors import UsageError
from graphopt.ir.dims.expr import Atom, Dim, Expr, FunctionCall, product, total
from graphopt.ir.dims.functions import broadcast, is_zero, maximum, minimum, nonzero_or

FUNCTIONS: Mapping[str, Callable[..., Dim]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "nonzero_or": nonzero_or,
    "is_zero": is_zero,
}


def rebuild(dim: Expr, replace: Callable[[Dim], Dim]) -> Dim:
    """Apply `replace` to the immediate parts of an expression, and simplify it again."""
    if isinstance(dim, FunctionCall):
        arguments = tuple(map(replace, dim.arguments))
        return dim if arguments == dim.arguments else FUNCTIONS[dim.function](*arguments)
    if isinstance(dim, Atom):
        return dim
    factors = [tuple(map(replace, monomial)) for monomial, _ in dim.terms]
    if factors == [monomial for monomial, _ in dim.terms]:
        return dim
    terms = [product(atoms) * number for atoms, (_, number) in zip(factors, dim.terms, strict=True)]
    return total([*terms, dim.constant])


def substitute(dim: Dim, values: Mapping[Expr, Dim]) -> Dim:
    """Replace some symbols, or any other parts. Raises ZeroDivisionError if a divisor becomes 0."""
    if not isinstance(dim, Expr):
        return dim
    return values[dim] if dim in values else rebuild(dim, lambda part: substitute(part, values))


def evaluate(dim: Dim, values: Mapping[Expr, int]) -> int:
    """The value of a dimension, given values for its symbols."""
    result = substitute(dim, values)
    if isinstance(result, Expr):
        raise UsageError(f"cannot evaluate {dim}: no value is given for {result.symbols[0]}")
    return result
