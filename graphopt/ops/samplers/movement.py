"""Recipes for operators that move elements, or make tensors of a computed size."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from graphopt.ir import Array, Tensor, Value
from graphopt.ops.call import Call
from graphopt.ops.samplers.arrays import filled, notable_array
from graphopt.ops.samplers.base import (
    Operand,
    Reject,
    Size,
    either_end,
    fixed,
    maybe,
    size_of,
    sizes,
    some_axes,
    some_axis,
    tensor,
    usual,
)

if TYPE_CHECKING:
    from graphopt.testing.generation.builder import ModelGenerator

_END = 2**63 - 1


def draw_transpose(b: ModelGenerator, op: str, x: Value) -> Call:
    rank, source = b.rank(x), x.producer
    perm = b.rng.sample(range(rank), rank)
    earlier = b.pick(lambda value: bool(value.producer and len(value.producer.attributes.get("perm", ())) == rank))
    if earlier and earlier.producer and (source and source.op == op) != b.chance(0.6):
        perm = np.argsort(earlier.producer.get("perm")).tolist()
    elif rank > 1 and b.chance(0.3):
        perm = [*range(rank - 2), rank - 1, rank - 2]
    return Call(x, perm=maybe(b, perm, 0.9))


def draw_reshape(b: ModelGenerator, op: str, x: Value) -> Call:
    shape = b.shape(x)
    alike = b.pick(lambda value: value is not x and b.sample(value).size == b.sample(x).size)
    target = b.shape(alike) if alike and b.chance(0.35) else _regrouped(b, shape)
    for axis, size in enumerate(target):
        if shape[axis:][:1] == [size] and b.chance(0.15 if isinstance(size, int) else 0.5):
            target[axis] = 0
    dynamic = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
    if target and b.chance(0.35):
        target[b.rng.choice(dynamic or range(len(target)))] = -1
    return Call(x, sizes(b, target), allowzero=maybe(b, 1, 0.1 if b.opset >= 14 and -1 not in target else 0))


def _regrouped(b: ModelGenerator, shape: list[Size]) -> list[Size]:
    target = list(shape)
    for _ in range(b.rng.randint(1, 2)):
        axis, roll = b.rng.randint(0, len(target)), b.rng.random()
        pair = target[axis : axis + 2]
        if roll < 0.45 and len(pair) == 2:
            columns = zip(*([size] * len(b.feeds) if isinstance(size, int) else size for size in pair), strict=True)
            products = tuple(map(math.prod, columns))
            target[axis : axis + 2] = [products[0] if len(set(products)) == 1 else products]
        elif roll < 0.8 and pair and isinstance(pair[0], int) and pair[0] % 2 == 0:
            target[axis : axis + 1] = b.rng.choice(([2, pair[0] // 2], [pair[0] // 2, 2]))
        elif roll < 0.9 or len(pair) < 2:
            target.insert(axis, 1)
        else:
            target[axis : axis + 2] = pair[::-1]
    return target


def draw_flatten(b: ModelGenerator, op: str, x: Value) -> Call:
    rank = b.rank(x)
    return Call(x, axis=maybe(b, some_axis(b, rank) if rank and b.chance(0.8) else rank, 0.8 if rank else 1))


def draw_squeeze(b: ModelGenerator, op: str, x: Value) -> Call:
    ones = [axis for axis, size in enumerate(b.shape(x)) if size == 1]
    if not ones:
        raise Reject
    axes = sorted(b.rng.sample(ones, b.rng.randint(1, len(ones))))
    return Call(x, axes=maybe(b, [either_end(b, axis, b.rank(x)) for axis in axes], 0.9))


def draw_unsqueeze(b: ModelGenerator, op: str, x: Value) -> Call:
    count = b.rng.choice((1, 1, 1, 2))
    rank = b.rank(x) + count
    return Call(x, axes=[either_end(b, axis, rank) for axis in b.rng.sample(range(rank), count)])


def draw_slice(b: ModelGenerator, op: str, x: Value) -> Call:
    axes, shape = some_axes(b, b.rank(x)), b.shape(x)
    steps = [b.rng.choice((1, 1, 1, 1, 1, 2, -1, -2)) for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = usual(shape[axis])
        low, high = sorted(b.rng.sample(range(size + 1), 2)) if size else (0, 0)
        start = b.rng.choice((low, low, low - size, 0, 0, -9))
        end = b.rng.choice((high, high, start + 1, high - size or _END, _END, 9))
        starts.append(start if step > 0 else b.rng.choice((-1, high, _END)))
        ends.append(end if step > 0 else b.rng.choice((-_END, low - 1, -9)))
    bound: Operand = size_of(b, b.rng.choice(shape)) if len(axes) == 1 and b.chance(0.15) else ends
    plain = all(step == 1 for step in steps) and b.chance(0.7)
    return Call(x, starts=starts, ends=bound, axes=axes, steps=None if plain else steps)


def draw_concat(b: ModelGenerator, op: str, x: Value) -> Call:
    axis, shape = some_axis(b, b.rank(x)), b.shape(x)
    operands: list[Operand] = [x]
    for _ in range(b.rng.choice((0, 1, 1, 1, 1, 2, 2, 3))):
        if b.chance(0.5):
            lengths: list[Size] = [0, 1, 1, 2, 3, *b.dynamic_axes[:1]]
            shape[axis] = b.rng.choice(lengths)
        operands.insert(b.rng.randint(0, len(operands)), tensor(b, b.dtype(x), shape))
    return Call(*operands, axis=axis)


def draw_split(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = some_axis(b, b.rank(x))
    size = usual(b.shape(x)[axis])
    count = b.rng.choice((1, 2, 2, 2, 3))
    if size % count == 0 and b.chance(0.4):
        return Call(x, axis=axis, num_outputs=count if b.opset >= 18 else None, outputs=count)
    cuts = sorted(b.rng.randint(0, size) for _ in range(count - 1))
    return Call(x, axis=axis, split=np.diff([0, *cuts, size]).tolist(), outputs=count)


def draw_gather(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = some_axis(b, b.rank(x))
    size = usual(b.shape(x)[axis])
    shape = b.rng.choice(((), (), (1,), (2,), (3,), (size,), (2, 1)))
    indices = _indices(b, size, shape)
    if shape == (size,) and b.chance(0.5):
        indices = np.arange(size, dtype=np.int64)
    return Call(x, indices.astype(np.int32) if b.chance(0.1) else indices, axis=axis or maybe(b, 0))


def draw_gather_elements(b: ModelGenerator, op: str, x: Value) -> Call:
    axis, shape = some_axis(b, b.rank(x)), [fixed(size) for size in b.shape(x)]
    size, shape[axis] = shape[axis], b.rng.randint(1, 3)
    return Call(x, _indices(b, size, tuple(shape)), axis=axis)


def draw_gather_nd(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, _indices(b, usual(b.shape(x)[0]), b.rng.choice(((1,), (2, 1)))))


def draw_scatter_nd(b: ModelGenerator, op: str, x: Value) -> Call:
    size, *rest = b.shape(x)
    rows = b.rng.sample(range(usual(size)), b.rng.randint(min(usual(size), 1), usual(size)))
    indices = np.array(sorted(rows) if b.chance(0.5) else rows, np.int64).reshape(-1, 1)
    return Call(x, indices, tensor(b, b.dtype(x), [len(rows), *rest]))


def _indices(b: ModelGenerator, size: int, shape: tuple[int, ...]) -> Array:
    if not size:
        raise Reject
    lowest = -size if b.opset >= 11 and b.chance(0.4) else 0
    return np.array([b.rng.randrange(lowest, size) for _ in range(math.prod(shape))], np.int64).reshape(shape)


def draw_expand(b: ModelGenerator, op: str, x: Value) -> Call:
    wider: list[Size] = [1, 2, 3, *b.dynamic_axes]
    shape: list[Size] = [b.rng.choice(wider) if size == 1 else b.rng.choice((1, size)) for size in b.shape(x)]
    return Call(x, sizes(b, [b.rng.choice(wider), *shape] if b.chance(0.4) else shape[b.chance(0.2) :]))


def draw_tile(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, [b.rng.choice((1, 1, 1, 2, 3)) for _ in range(b.rank(x))])


def draw_pad(b: ModelGenerator, op: str, x: Value) -> Call:
    rank, mode = b.rank(x), b.rng.choice((None, None, None, "constant", "edge", "reflect"))
    axes = some_axes(b, rank) if b.opset >= 18 and b.chance(0.2) else None
    amounts = (0, 0, 1) if mode in ("edge", "reflect") else b.rng.choice(((0,), (0, 1, 1, 2), (0, 1, 1, 2), (0, 1, -1)))
    spatial = axes is None and rank > 2 and b.chance(0.7)
    pads = [
        0 if spatial and index % rank < 2 else b.rng.choice(amounts) for index in range(2 * len(axes or b.shape(x)))
    ]
    fill = maybe(b, filled(b.dtype(x), (), b.rng.choice((0, 0, 1, -2))), 0.4)
    return Call(x, pads=pads, mode=mode, value=fill, axes=axes)


def draw_trilu(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, maybe(b, np.array(b.rng.randint(-1, 2), np.int64)), upper=maybe(b, 0))


def draw_blocks(b: ModelGenerator, op: str, x: Value) -> Call:
    batch = b.shape(x)[0]
    if b.chance(0.7):
        x = b.input(b.dtype(x), [batch, 4, 2, 4])
    return Call(x, blocksize=2, mode=maybe(b, "CRD") if op == "DepthToSpace" else None)


def draw_shape(b: ModelGenerator, op: str, x: Value) -> Call:
    odds = 0.25 * (b.opset >= 15)
    return Call(x, start=maybe(b, b.rng.randint(-3, 2), odds), end=maybe(b, b.rng.randint(-1, 4), odds))


def draw_non_zero(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x)


def draw_constant_of_shape(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(sizes(b, b.shape(x)), value=maybe(b, Tensor(notable_array(b.rng, b.dtype(x), (1,))), 0.9))


def draw_range(b: ModelGenerator, op: str, x: Value) -> Call:
    limit = b.add("Gather", b.add("Shape", x), np.array(some_axis(b, b.rank(x)), np.int64))
    start, step = (np.array(b.rng.choice(numbers), np.int64) for numbers in ((0, 0, 0, 1, -1), (1, 1, 1, 2)))
    return Call(limit, start, -step) if b.chance(0.1) else Call(start, limit, step)


def draw_one_hot(b: ModelGenerator, op: str, x: Value) -> Call:
    values = np.array(b.rng.choice(((0, 1), (0, 1), (0, 1), (1, 0), (-1, 2))), np.float32)
    return Call(x, np.array(b.rng.randint(1, 4), np.int64), values, axis=maybe(b, some_axis(b, b.rank(x) + 1), 0.3))


def draw_from_sequence(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = some_axis(b, b.rank(x))
    if b.chance(0.4):
        chunk = maybe(b, np.array(b.rng.randint(1, 2), np.int64))
        keepdims = maybe(b, 0, 0.4 * (chunk is None or chunk == 1))
        sequence = b.add("SplitToSequence", x, chunk, axis=axis, keepdims=keepdims)
    else:
        sequence = b.add("SequenceConstruct", x, *[tensor(b, b.dtype(x), b.shape(x))] * b.rng.randint(0, 2))
        if b.chance(0.4):
            position = maybe(b, np.array(b.rng.choice((0, 1, -1)), np.int64), 0.3)
            sequence = b.add("SequenceInsert", sequence, tensor(b, b.dtype(x), b.shape(x)), position)
    if op == "SequenceAt":
        return Call(sequence, np.array(b.rng.randint(-2, 1), np.int64))
    return Call(sequence, axis=axis, new_axis=maybe(b, 1, 0.3))
