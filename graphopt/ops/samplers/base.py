"""What a recipe is, and the operands that many of them need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.ops.call import Call
from graphopt.ops.samplers.arrays import notable_array, random_array

if TYPE_CHECKING:
    from graphopt.testing.generation.builder import ModelGenerator

Size: TypeAlias = int | tuple[int, ...]
"""An axis: fixed, or with a size for each set of feeds."""

Operand: TypeAlias = Value | Array | Sequence[int] | None
"""A list of numbers is an int64 constant."""

FLOATS = (DType.FLOAT,) * 8 + (DType.FLOAT16, DType.DOUBLE)
INTEGERS = (DType.INT64, DType.INT64, DType.INT32, DType.INT32, DType.INT8, DType.UINT8)
NUMBERS = FLOATS * 2 + INTEGERS
BOOLS = (DType.BOOL,)
SINGLE = (DType.FLOAT,) * 9 + (DType.FLOAT16,)
ANY = NUMBERS + BOOLS
"""Element types, each as often as it should be drawn."""

ALL_RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5)
SOME_AXES = ALL_RANKS[1:]
IMAGES = (3, 4, 4)


class Reject(Exception):
    """The node that was asked for is not valid here."""


@dataclass(frozen=True)
class Recipe:
    """How to complete a node around an operand of one of these types and ranks."""

    complete: Callable[[ModelGenerator, str, Value], Call]
    dtypes: Sequence[DType] = ANY
    ranks: Sequence[int] = ALL_RANKS
    is_indirect: bool = False
    """The operand is not the node's first input, but what the node is built around."""
    shape: Sequence[Size] | None = None
    """The only shape that the operand may have, if there is one."""


def fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise Reject
    return size


def usual(size: Size) -> int:
    """The size in the first set of feeds."""
    return size if isinstance(size, int) else size[0]


def maybe(b: ModelGenerator, content: Any, probability: float = 0.5) -> Any:
    """An optional setting or input, or else None."""
    return content if b.chance(probability) else None


def some_axis(b: ModelGenerator, rank: int) -> int:
    if not rank:
        raise Reject
    axis = b.favorite_axis % rank if b.chance(0.4) else b.rng.choice([*range(rank), rank - 1])
    return either_end(b, axis, rank)


def some_axes(b: ModelGenerator, rank: int) -> list[int]:
    count = b.rng.choice([1, 1, b.rng.randint(1, max(rank, 1))])
    if count > rank:
        raise Reject
    if count == 1:
        return [some_axis(b, rank)]
    axes = list(range(rank - count, rank)) if b.chance(0.3) else b.rng.sample(range(rank), count)
    return [either_end(b, axis, rank) for axis in (sorted(axes) if b.chance(0.7) else axes)]


def either_end(b: ModelGenerator, axis: int, rank: int) -> int:
    return axis - rank if b.opset >= 11 and b.chance(0.35) else axis


def weight(b: ModelGenerator, x: Value, *shape: Size) -> Array:
    return random_array(b.rng, b.dtype(x), [fixed(size) for size in shape])


def tensor(b: ModelGenerator, dtype: DType, shape: Sequence[Size]) -> Operand:
    """An operand of just this type and shape: from the pool, a constant or a new input."""
    wanted = list(shape)
    found = b.pick(lambda value: b.dtype(value) is dtype and b.rank(value) == len(wanted) and b.shape(value) == wanted)
    if found is not None and b.chance(0.6):
        return found
    if all(isinstance(size, int) for size in wanted) and b.chance(0.6):
        return notable_array(b.rng, dtype, [fixed(size) for size in wanted])
    return b.input(dtype, wanted)


def partner(b: ModelGenerator, x: Value, dtype: DType | None = None) -> Operand:
    """An operand that broadcasts with `x`, and now and then enlarges it."""
    dtype, shape, roll = dtype or b.dtype(x), b.shape(x), b.rng.random()
    if roll < 0.3:
        return notable_array(b.rng, dtype, ())
    if roll < 0.65:
        shape = [1 if b.chance(0.4) else size for size in shape[b.rng.randint(0, len(shape)) :]]
        if b.chance(0.6):
            return notable_array(b.rng, dtype, [size if isinstance(size, int) else 1 for size in shape])
    elif roll < 0.75:
        shape = [b.rng.choice((1, 2)), *(b.rng.choice((1, 3)) if size == 1 else 1 for size in shape)]
    elif roll < 0.8:  # an axis that is 1 in some runs, and equal in others
        shape = [size if isinstance(size, int) else (size[0], *(1 for _ in size[1:])) for size in shape]
    return tensor(b, dtype, shape)


def sizes(b: ModelGenerator, shape: Sequence[Size]) -> Operand:
    """A shape as an operand. Dynamic sizes are computed the way exporters do it."""
    if all(isinstance(size, int) for size in shape) and (not shape or b.chance(0.85)):
        return [fixed(size) for size in shape]
    whole = b.pick(lambda value: b.shape(value) == list(shape))
    if whole is not None and b.chance(0.5):
        return b.add("Shape", whole)
    return b.add("Concat", *(size_of(b, size) for size in shape), axis=0)


def size_of(b: ModelGenerator, size: Size) -> Operand:
    """One size, as a vector of one element."""
    owner = b.pick(lambda value: size in b.shape(value))
    if owner is None or (isinstance(size, int) and b.chance(0.7)):
        return [size if isinstance(size, int) else -1]
    axis, style = b.shape(owner).index(size), b.rng.random()
    if style < 0.2 and b.opset >= 15:
        return b.add("Shape", owner, start=axis, end=axis + 1)
    whole = b.add("Shape", owner)
    if style < 0.4:
        return b.add("Slice", whole, starts=[axis], ends=[axis + 1])
    return b.add("Unsqueeze", b.add("Gather", whole, np.array(axis, np.int64)), axes=[0])
