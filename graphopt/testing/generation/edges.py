"""Sizes and numbers at which code tends to go wrong."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence

import numpy as np

from graphopt.ir import Array, DType
from graphopt.testing.generation.scope import Scope

PLAIN_TYPES = (
    *(DType.FLOAT, DType.FLOAT16, DType.DOUBLE, DType.BFLOAT16, DType.BOOL),
    *(DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.INT32, DType.UINT32, DType.INT64, DType.UINT64),
)

_POWERS = (8, 16, 32, 64, 128, 256, 512)
_OTHER_SIZES = (11, 13, 19, 24, 37, 48, 67, 96, 100, 131, 192, 251, 263, 384, 521)
_LARGEST_SIZE = 4200

_SIGNIFICANT_BITS = (7, 8, 11, 15, 16, 24, 31, 32, 53, 63)
"""Where some type's exact integers end."""

_SMALLEST_NORMAL = {
    DType.FLOAT16: 2.0**-14,
    DType.BFLOAT16: 2.0**-126,
    DType.FLOAT: 2.0**-126,
    DType.DOUBLE: 2.0**-1022,
}


def edge_size(rng: random.Random, scope: Scope) -> int:
    """At or beside a power of two, a number in the code or a multiple of that; or a prime."""
    mentioned, roll = _mentioned_sizes(scope), rng.random()
    if mentioned and roll < 0.5:
        size = rng.choice(mentioned) * rng.choice((1, 1, 1, 2, 3)) + rng.choice((-1, 0, 0, 1, 1))
    elif roll < 0.8:
        size = rng.choice(_POWERS) + rng.choice((-1, 0, 1))
    else:
        size = rng.choice(_OTHER_SIZES)
    return size if scope.sizes is None or size in scope.sizes else rng.choice(scope.sizes)


def swept_sizes(scope: Scope) -> list[int]:
    """To try each axis at: mostly one that no alignment suits, or else one that most do."""
    if scope.sizes is not None:
        return [scope.sizes[-1]]
    return [521, 521, 521, max(256, *_mentioned_sizes(scope)[-1:], 0)]


def _mentioned_sizes(scope: Scope) -> list[int]:
    return [int(number) for number in scope.numbers if number == int(number) and 4 < number < _LARGEST_SIZE]


@functools.cache
def edge_numbers(dtype: DType) -> Sequence[float]:
    """The ends of a type, and numbers of which any two have a sum or a product beyond them."""
    if dtype.is_integer and dtype.bits >= 8:
        limits, root = np.iinfo(dtype.numpy), 1 << dtype.bits // 2
        large = [int(limits.max), int(limits.max) - 1, int(limits.max) // 2 + 1, root, root + 1, root - 1, 3 * root]
        return large if dtype.is_unsigned else [*large, int(limits.min), -int(limits.max), -root]
    if dtype not in _SMALLEST_NORMAL:
        return ()
    largest, smallest = dtype.largest, _SMALLEST_NORMAL[dtype]
    root = 4 * largest**0.5
    return largest, -largest, largest / 2, -largest / 2, root, -root, 1 / root, smallest, smallest / 8, 16 / largest


def near_mentioned(rng: random.Random, scope: Scope, dtype: DType) -> float | None:
    """A number of the code under test, or one just beside it."""
    if not scope.numbers:
        return None
    number = rng.choice(scope.numbers)
    if dtype.is_float:
        return number * rng.choice((1, 1, 1.01, 0.99, 2, 0.5, -1))
    limits = np.iinfo(dtype.numpy)
    return min(max(int(number) * rng.choice((1, 1, 1, -1)) + rng.choice((-1, 0, 1)), limits.min), limits.max)


def steps_of_magnitude(dtype: DType) -> list[Array]:
    """Small sets of numbers, each just too much for some narrower type.

    They are apart because one number that a Cast has no result for voids the whole run.
    """
    steps: list[list[float]] = [[2**bits + 1, 2**bits + 3] for bits in _SIGNIFICANT_BITS]
    steps += [[-1, -3], [-129, -257], [-(2**15) - 1], [-(2**31) - 1]]
    if dtype.is_integer and dtype.bits >= 8:
        limits = np.iinfo(dtype.numpy)
        return [np.array(step, dtype.numpy) for step in steps if limits.min <= min(step) and max(step) <= limits.max]
    if dtype not in _SMALLEST_NORMAL:
        return []
    rounded_twice = 1 + 2.0**-11 + 2.0**-30
    steps += [[0.3, 1.7, rounded_twice], [1e-5], [1e-9, 1e-50], [1e39]]
    return [np.array(step).astype(dtype.numpy) for step in steps if max(map(abs, step)) <= dtype.largest]
