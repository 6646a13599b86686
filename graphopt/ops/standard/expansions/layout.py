"""Operators that move elements, or make them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known, require
from graphopt.ir import DType, Tensor, Value
from graphopt.ops.sizes import Size, product, reshape, size, sizes
from graphopt.ops.standard.expansions.support import dtype_of, positions, quotient, rank_of


def _numbers(setting: Value | Sequence[int] | None, name: str) -> Sequence[int]:
    return known(setting.ints, name) if isinstance(setting, Value) else setting or ()


def flatten(op: Ops, x: Value, *, axis: int) -> Value:
    shape = sizes(op, x)
    return reshape(op, x, [product(op, shape[:axis]), product(op, shape[axis:])])


def squeeze(op: Ops, x: Value, axes: Value | Sequence[int] | None = None) -> Value:
    dropped = {axis % rank_of(x) for axis in _numbers(axes, "the axes")}
    if not dropped:
        require(not isinstance(axes, Value), "runtimes differ on an empty list of axes")
        dropped = {axis for axis, length in enumerate(known(x.static_shape, "the shape")) if length == 1}
    return reshape(op, x, [length for axis, length in enumerate(sizes(op, x)) if axis not in dropped])


def unsqueeze(op: Ops, x: Value, axes: Value | Sequence[int]) -> Value:
    listed, shape = _numbers(axes, "the axes"), sizes(op, x)
    for axis in sorted([axis % (len(shape) + len(listed)) for axis in listed]):
        shape.insert(axis, 1)
    return reshape(op, x, shape)


def element_count(op: Ops, x: Value) -> Value:
    return op.ReduceProd(op.Shape(x), keepdims=0)


def split(
    op: Ops, x: Value, split: Value | Sequence[int] | None = None, *, axis: int, outputs: int, **_: Any
) -> list[Value]:
    bounds: list[Size]
    if isinstance(split, Value) and split.ints is None:
        bounds = [0, *itertools.accumulate((op.Gather(split, [index]) for index in range(outputs)), op.Add)]
    elif lengths := _numbers(split, "the sizes"):
        bounds = [0, *itertools.accumulate(lengths)]
    else:
        total = size(op, x, axis)
        padded = total + outputs - 1 if isinstance(total, int) else op.Add(total, [outputs - 1])
        bounds = [product(op, [quotient(op, padded, outputs), index]) for index in range(outputs + 1)]
    edges = [op.constant([bound], DType.INT64) if isinstance(bound, int) else bound for bound in bounds]
    return [op.Slice(x, start, end, [axis]) for start, end in itertools.pairwise(edges)]


def depth_to_space(op: Ops, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, depth, height, width = sizes(op, x)
    channels, block = quotient(op, depth, blocksize**2), (blocksize, blocksize)
    if mode == "DCR":
        x = op.Transpose(reshape(op, x, [batch, *block, channels, height, width]), perm=[0, 3, 4, 1, 5, 2])
    else:
        x = op.Transpose(reshape(op, x, [batch, channels, *block, height, width]), perm=[0, 1, 4, 2, 5, 3])
    return reshape(op, x, [batch, channels, product(op, [height, blocksize]), product(op, [width, blocksize])])


def space_to_depth(op: Ops, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = sizes(op, x)
    rows, columns = quotient(op, height, blocksize), quotient(op, width, blocksize)
    x = reshape(op, x, [batch, channels, rows, blocksize, columns, blocksize])
    x = op.Transpose(x, perm=[0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return reshape(op, x, [batch, product(op, [channels, blocksize**2]), rows, columns])


def trilu(op: Ops, x: Value, k: Value | None, *, upper: int) -> Value:
    rows = op.Unsqueeze(positions(op, size(op, x, -2)), axes=[1])
    ahead = op.Sub(positions(op, size(op, x, -1)), rows)
    is_dropped = op.node("Less" if upper else "Greater", ahead, 0 if k is None else k).output
    if dtype_of(x) is DType.BOOL:
        return op.And(op.Not(is_dropped), x)
    require(x.dtype is not DType.STRING, "it holds strings")
    return op.Where(is_dropped, 0, x)


def constant_of_shape(op: Ops, shape: Value, *, value: Tensor | None = None) -> Value:
    return op.Expand(op.constant(0, DType.FLOAT) if value is None else op.constant(value.reshaped(())), shape)


def expand(op: Ops, x: Value, shape: Value) -> Value:
    """One axis at a time, so that no constant is as large as the result."""
    target = known(shape.ints, "the target shape")
    ones = [
        np.ones((length, *[1] * (len(target) - 1 - axis)), dtype_of(x).numpy)
        for axis, length in enumerate(target)
        if length != 1 or not axis
    ]
    for factor in ones:
        x = op.And(x, factor) if x.dtype is DType.BOOL else op.Mul(x, factor)
    return x
