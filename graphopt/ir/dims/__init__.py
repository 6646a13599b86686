"""Symbolic dimensions: an int, or a canonical expression over symbols.

Expressions take `+ - * // %` like Python's integers, and a constant result is a plain `int`. Two compare equal only if
they are equal in every run; two that compare unequal may still be equal.
"""

from graphopt.ir.dims.bounds import at_most, lower_bound, may_equal, upper_bound
from graphopt.ir.dims.division import divide_exactly, divide_truncating
from graphopt.ir.dims.expr import (
    MAX_SIZE,
    Dim,
    Expr,
    Shape,
    Symbol,
    label_of,
    named,
    product,
    symbols_of,
    total,
    unknown,
)
from graphopt.ir.dims.functions import broadcast, broadcast_shapes, fits_within, is_zero, maximum, minimum, nonzero_or
from graphopt.ir.dims.structure import as_linear, decompose
from graphopt.ir.dims.substitution import evaluate, substitute

__all__ = [
    "MAX_SIZE",
    "Dim",
    "Expr",
    "Shape",
    "Symbol",
    "as_linear",
    "at_most",
    "broadcast",
    "broadcast_shapes",
    "decompose",
    "divide_exactly",
    "divide_truncating",
    "evaluate",
    "fits_within",
    "is_zero",
    "label_of",
    "lower_bound",
    "maximum",
    "may_equal",
    "minimum",
    "named",
    "nonzero_or",
    "product",
    "substitute",
    "symbols_of",
    "total",
    "unknown",
    "upper_bound",
]
