"""What a recipe is, and the operands that many of them need."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.ir.schema import find_schema
from graphopt.testing.generation.arrays import notable_array, random_array
from graphopt.testing.generation.builder import Builder, Operand, Reject, Size

FLOATS = (DType.FLOAT,) * 8 + (DType.FLOAT16, DType.DOUBLE)
INTEGERS = (DType.INT64, DType.INT64, DType.INT32, DType.INT32, DType.INT8, DType.UINT8)
NUMBERS = FLOATS * 2 + INTEGERS
BOOLS = (DType.BOOL,)
ANY = NUMBERS + BOOLS
"""Element types, each as often as it should be drawn."""

ALL_RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5)
SOME_AXES = ALL_RANKS[1:]


class Call:
    """The rest of a node: its inputs, its settings and the number of its outputs."""

    def __init__(self, *inputs: Operand, outputs: int = 1, **settings: Any) -> None:
        self.inputs, self.outputs, self.settings = list(inputs), outputs, settings


Completion: TypeAlias = Callable[[Builder, str, Value], Call]


@dataclass(frozen=True)
class Recipe:
    op: str
    complete: Completion
    dtypes: Sequence[DType]
    ranks: Sequence[int]

    def allowed_dtypes(self, opset: int) -> list[DType]:
        schema = find_schema(self.op, opset)
        if schema is None:
            raise Reject
        takes_as_is = schema.inputs and not schema.inputs[0].dtypes.isdisjoint(self.dtypes) and self.op not in INDIRECT
        return [dtype for dtype in self.dtypes if not takes_as_is or dtype in schema.inputs[0].dtypes]

    def fresh_operand(self, b: Builder, dtype: DType | None = None, shape: Sequence[Size] | None = None) -> Value:
        """A new input, of the wished type and shape if the operator takes those."""
        dtypes = self.allowed_dtypes(b.opset)
        if shape is None or len(shape) not in self.ranks:
            shape = b.random_shape(b.rng.choice(self.ranks))
        return b.input(dtype if dtype is not None and dtype in dtypes else b.rng.choice(dtypes), shape)


RECIPES: dict[str, Recipe] = {}

INDIRECT = frozenset({"ConstantOfShape", "DequantizeLinear", "If", "Loop", "Range", "Scan", "Where"})
"""The recipe's operand is not the node's first input, but what the node is built around."""


def recipe(
    ops: str | Collection[str], dtypes: Sequence[DType] = ANY, ranks: Sequence[int] = ALL_RANKS
) -> Callable[[Completion], Completion]:
    def register(complete: Completion) -> Completion:
        for op in ops.split() if isinstance(ops, str) else sorted(ops):
            RECIPES[op] = Recipe(op, complete, dtypes, ranks)
        return complete

    return register


def apply_recipe(b: Builder, op: str, x: Value | None = None) -> Value:
    """Add a node of this operator: on `x`, else on a value from the pool, else on a new input."""
    chosen = RECIPES[op]
    dtypes = chosen.allowed_dtypes(b.opset)

    def suits(value: Value) -> bool:
        return b.dtype(value) in dtypes and b.rank(value) in chosen.ranks

    if x is not None and not suits(x):
        raise Reject
    x = x or b.pick(suits) or chosen.fresh_operand(b)
    call = chosen.complete(b, op, x)
    return b.add(op, *call.inputs, outputs=call.outputs, **call.settings)


def grow(b: Builder, ops: Sequence[str], x: Value | None = None) -> Value | None:
    """Add a node of one of these operators, if a few tries give a valid one."""
    for _ in range(4):
        with contextlib.suppress(Reject):
            return apply_recipe(b, b.rng.choice(ops), x)
    return None


def fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise Reject
    return size


def usual(size: Size) -> int:
    """The size in the first set of feeds."""
    return size if isinstance(size, int) else size[0]


def maybe(b: Builder, content: Any, probability: float = 0.5) -> Any:
    """An optional setting or input, or else None."""
    return content if b.chance(probability) else None


def some_axis(b: Builder, rank: int) -> int:
    if not rank:
        raise Reject
    axis = b.favorite_axis % rank if b.chance(0.4) else b.rng.choice([*range(rank), rank - 1])
    return either_end(b, axis, rank)


def some_axes(b: Builder, rank: int) -> list[int]:
    count = b.rng.choice([1, 1, b.rng.randint(1, max(rank, 1))])
    if count > rank:
        raise Reject
    if count == 1:
        return [some_axis(b, rank)]
    axes = list(range(rank - count, rank)) if b.chance(0.3) else b.rng.sample(range(rank), count)
    return [either_end(b, axis, rank) for axis in (sorted(axes) if b.chance(0.7) else axes)]


def either_end(b: Builder, axis: int, rank: int) -> int:
    return axis - rank if b.opset >= 11 and b.chance(0.35) else axis


def weight(b: Builder, x: Value, *shape: Size) -> Array:
    return random_array(b.rng, b.dtype(x), [fixed(size) for size in shape])


def tensor(b: Builder, dtype: DType, shape: Sequence[Size]) -> Operand:
    """An operand of just this type and shape: from the pool, a constant or a new input."""
    wanted = list(shape)
    found = b.pick(lambda value: b.dtype(value) is dtype and b.rank(value) == len(wanted) and b.shape(value) == wanted)
    if found is not None and b.chance(0.6):
        return found
    if all(isinstance(size, int) for size in wanted) and b.chance(0.6):
        return notable_array(b.rng, dtype, [fixed(size) for size in wanted])
    return b.input(dtype, wanted)


def partner(b: Builder, x: Value, dtype: DType | None = None) -> Operand:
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


def sizes(b: Builder, shape: Sequence[Size]) -> Operand:
    """A shape as an operand. Dynamic sizes are computed the way exporters do it."""
    if all(isinstance(size, int) for size in shape) and (not shape or b.chance(0.85)):
        return [fixed(size) for size in shape]
    whole = b.pick(lambda value: b.shape(value) == list(shape))
    if whole is not None and b.chance(0.5):
        return b.add("Shape", whole)
    return b.add("Concat", *(size_of(b, size) for size in shape), axis=0)


def size_of(b: Builder, size: Size) -> Operand:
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
