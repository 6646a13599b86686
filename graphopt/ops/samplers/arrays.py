"""Contents for generated feeds and constants."""

from __future__ import annotations

import enum
import functools
import math
import random
from collections.abc import Sequence

import numpy as np

from graphopt.ir import Array, DType

_NOTABLE_NUMBERS = (0.0, 1.0, 1.0, -1.0, 2.0, 0.5, -0.0, 3.0, 6.0, -2.0, 0.25, 1e-5, 0.1)
_EXTREME_NUMBERS = (math.inf, -math.inf, math.nan, 1e4, -1e4, 1e-4, 1e30, 1e-30, 8388608.0)
_SPECIAL_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -0.0, -0.0, 20.0, -20.0)


class Flavor(enum.Enum):
    ORDINARY = enum.auto()
    WHOLE = enum.auto()
    """Small whole numbers and zeros of both signs, which tie and cancel."""
    SPECIAL = enum.auto()
    """Ordinary numbers among NaN, infinities, zeros, and the ends of an integer type's range."""


FLAVORS = (Flavor.ORDINARY, Flavor.WHOLE, Flavor.ORDINARY, Flavor.SPECIAL)
"""One for each set of feeds."""


def dynamic_sizes(rng: random.Random) -> tuple[int, ...]:
    """An axis's size in each set of feeds. The first is ordinary, and the others hold 1 and mostly 0."""
    return rng.choice((2, 3, 3, 4)), rng.choice((1, 1, 2, 5)), rng.choice((0, 0, 1)), rng.choice((1, 2, 3, 4))


def random_array(rng: random.Random, dtype: DType, shape: Sequence[int], flavor: Flavor = Flavor.ORDINARY) -> Array:
    count = math.prod(shape)
    stock = _stock(dtype, flavor, rng.randrange(4))
    start = rng.randrange(stock.size // 2)
    piece = stock[start : start + count] if start + count <= stock.size else np.resize(stock[start:], count)
    return piece.reshape(shape).copy()


def notable_array(rng: random.Random, dtype: DType, shape: Sequence[int]) -> Array:
    """Contents for a constant: often one number that rules look for, now and then an extreme one."""
    roll = rng.random()
    if roll < (0.5 if math.prod(shape) > 1 else 0.15):
        return random_array(rng, dtype, shape, rng.choice(FLAVORS[:3]))
    return filled(dtype, shape, rng.choice(_EXTREME_NUMBERS if roll > 0.94 and dtype.is_float else _NOTABLE_NUMBERS))


def filled(dtype: DType, shape: Sequence[int], number: float) -> Array:
    with np.errstate(all="ignore"):
        return np.full(shape, abs(number) if dtype.is_unsigned else number).astype(dtype.numpy)


@functools.cache
def _stock(dtype: DType, flavor: Flavor, variant: int) -> Array:
    """Slicing a stock of numbers costs a fraction of seeding a generator for each array."""
    rng, count = np.random.default_rng([dtype, flavor.value, variant]), 2048
    numbers: Array
    if dtype is DType.STRING:
        return np.array(rng.choice(["", "a", "b", "1"], count).tolist(), object)
    if dtype is DType.BOOL:
        return rng.random(count) < 0.5
    if dtype.is_integer:
        reach = 2 if flavor is Flavor.WHOLE or dtype.bits < 8 else 6
        numbers = rng.integers(0 if dtype.is_unsigned else -reach, reach + 1, count).astype(dtype.numpy)
        if flavor is Flavor.SPECIAL and dtype.bits >= 8:
            limits = np.iinfo(dtype.numpy)
            edges = [limits.min, limits.max, *(min(edge, limits.max) for edge in (200, 2049, 70_001, 2**24 + 1))]
            numbers = np.where(rng.random(count) < 0.3, rng.choice(np.array(edges, dtype.numpy), count), numbers)
        return numbers
    if flavor is Flavor.WHOLE:
        numbers = rng.choice([-2.0, -1.0, -0.0, 0.0, 1.0, 2.0, 0.5, 3.0], count)
    else:
        numbers = rng.standard_normal(count) * (1, 1, 0.5, 3)[variant]
    if flavor is Flavor.SPECIAL:  # sparse in some variants, or every sum would be NaN
        chosen = rng.random(count) < (0.05, 0.2, 0.4, 0.7)[variant]
        numbers = np.where(chosen, rng.choice(_SPECIAL_FLOATS, count), numbers)
    with np.errstate(all="ignore"):
        return numbers.astype(dtype.numpy)
