"""Recognizes constants that act as scalars."""

import functools
import math

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ir.dims import fits_within
from graphopt.ir.traits import Trait
from graphopt.rewrite.pattern import Literal


def uniform_number(value: Value) -> float | None:
    """The number that fills a constant, if all its elements have the same bits."""
    array = value.array
    if array is None or array.size == 0 or array.dtype.kind in "Oc":
        return None
    number: float = array.item(0)
    if array.size > 1:
        if number == number and number != array.item(-1):
            return None
        bits = array.reshape(-1).view(f"u{array.itemsize}")
        if (bits != bits[0]).any():
            return None
    return number


def acts_as_scalar(value: Value, user: Node) -> bool:
    """Whether a uniform constant leaves the result of `user` the shape that a true scalar would."""
    shape = value.shape
    if shape == () or Trait.BROADCASTING not in user.traits:
        return shape is not None and all(size == 1 for size in shape)
    return any(other is not value and fits_within(shape, other.shape) for other in user.operands)


def equals_literal(number: float, dtype: DType, literal: Literal) -> bool:
    if not dtype.is_float:
        return number == literal.number
    rounded = _rounded(literal, dtype)
    if number == rounded:
        lost = (rounded == 0 or math.isinf(rounded)) and rounded != literal.number
        return not lost and math.copysign(1, number) == math.copysign(1, rounded)
    return math.isclose(number, literal.number, rel_tol=literal.tolerance) and literal.tolerance > 0


@functools.lru_cache(maxsize=1024)
def _rounded(literal: Literal, dtype: DType) -> float:
    with np.errstate(over="ignore"):
        return float(np.asarray(literal.number).astype(dtype.numpy))
