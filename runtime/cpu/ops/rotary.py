"""Rotary position embeddings: the operator, and the Rotate that lowering makes of the usual formula."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import F32
from graphopt.runtime.cpu.ops.attention import merge_heads, split_heads
from graphopt.runtime.cpu.ops.copy import joined, reshaped
from graphopt.runtime.cpu.ops.formula import apply
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.ops.gather import gather
from graphopt.runtime.cpu.ops.groups import DOMAIN
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, broadcast_shapes, require
from graphopt.runtime.registry import Kernels

planner = Planners()

KERNELS = Kernels()

_SIGNS = View.of(np.array([[-1], [1]], F32))


def _turned(tape: Tape, x: View, cos: View, sin: View) -> View:
    """All are (..., 2, pairs), so that the other part of each pair is a view that runs backwards along one axis."""
    others = apply("Mul", x.sliced(x.rank - 2, 1, 2, -1), _SIGNS)
    turned = apply("Add", apply("Mul", x, cos), apply("Mul", others, sin))
    require(turned.shape == x.shape)
    return compute(tape, turned)


@KERNELS.add("Rotate", domain=DOMAIN, since=0)
def rotate_with_numpy(x: Array, cos: Array, sin: Array) -> Array:
    first, second = np.split(x, 2, axis=-1)
    result: Array = x * cos + np.concatenate([-second, first], axis=-1) * sin
    return result


@planner(f"{DOMAIN}::Rotate", since=0)
def rotate(tape: Tape, x: View, cos: View, sin: View) -> View:
    shape = broadcast_shapes(x.shape, cos.shape, sin.shape)
    require(shape[-1] == x.shape[-1] and shape[-1] % 2 == 0)
    halves = (reshaped(tape, view.broadcast(shape), (*shape[:-1], 2, shape[-1] // 2)) for view in (x, cos, sin))
    return reshaped(tape, _turned(tape, *halves), shape)


@planner("RotaryEmbedding", since=23)
def rotary_embedding(
    tape: Tape,
    x: View,
    cos: View,
    sin: View,
    positions: View | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> View:
    heads = x if x.rank == 4 else split_heads(tape, x, num_heads)
    if positions is not None:
        cos, sin = gather(tape, cos, positions), gather(tape, sin, positions)
    *outer, size = heads.shape
    width = rotary_embedding_dim or size
    require(cos.rank == 3 and cos.shape == sin.shape and 2 * cos.shape[2] == width <= size)
    batch, length, count = cos.shape
    cos, sin = (reshaped(tape, table, (batch, 1, length, 1, count)) for table in (cos, sin))
    order = (0, 1, 2, 4, 3) if interleaved else (0, 1, 2, 3, 4)
    pairs = reshaped(tape, heads.sliced(3, 0, width), (*outer, count, 2) if interleaved else (*outer, 2, count))
    y = reshaped(tape, _turned(tape, pairs.transposed(order), cos, sin).transposed(order), (*outer, width))
    if width < size:
        y = joined(tape, (y, heads.sliced(3, width, size - width)), 3)
    return y if x.rank == 4 else merge_heads(tape, y)
