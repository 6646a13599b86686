"""Recipes for element-wise operators and reductions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphopt.ir import DType, Value
from graphopt.ops.call import Call
from graphopt.ops.samplers.arrays import filled, notable_array
from graphopt.ops.samplers.base import (
    ANY,
    Operand,
    maybe,
    partner,
    some_axes,
    some_axis,
    tensor,
    usual,
)

if TYPE_CHECKING:
    from graphopt.testing.generation.builder import ModelGenerator

_CAST_TARGETS = (*dict.fromkeys(ANY), DType.FLOAT, DType.INT64, DType.INT16, DType.UINT32)


def draw_unary(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x)


def draw_sloped(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, alpha=maybe(b, b.rng.choice((0.1, 0.5, 1.0, 2.0))))


def draw_hard_sigmoid(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, alpha=maybe(b, b.rng.choice((1 / 6, 1 / 6, 0.25)), 0.7), beta=maybe(b, b.rng.choice((0.5, 0.6))))


def draw_gelu(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, approximate=maybe(b, "tanh"))


def draw_is_inf(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, detect_negative=maybe(b, 0, 0.3), detect_positive=maybe(b, 0, 0.3))


def draw_binary(b: ModelGenerator, op: str, x: Value) -> Call:
    other = partner(b, x)
    return Call(other, x) if b.chance(0.25) else Call(x, other)


def draw_variadic(b: ModelGenerator, op: str, x: Value) -> Call:
    operands: list[Operand] = [x, *(partner(b, x) for _ in range(b.rng.choice((0, 1, 1, 1, 1, 2))))]
    b.rng.shuffle(operands)
    return Call(*operands)


def draw_mod(b: ModelGenerator, op: str, x: Value) -> Call:
    divisor = filled(b.dtype(x), (), b.rng.choice((2, 3, -3, 1)))
    return Call(x, divisor, fmod=1 if b.dtype(x).is_float else maybe(b, 1))


def draw_pow(b: ModelGenerator, op: str, x: Value) -> Call:
    dtype = DType.INT64 if b.chance(0.1) else b.dtype(x)
    return Call(x, filled(dtype, (1,) * b.chance(0.1), b.rng.choice((2, 2, 3, 1, -1, 0.5, -0.5, 0))))


def draw_prelu(b: ModelGenerator, op: str, x: Value) -> Call:
    shape = [size if isinstance(size, int) and b.chance(0.5) else 1 for size in b.shape(x)]
    return Call(x, notable_array(b.rng, b.dtype(x), shape[b.rng.randint(0, len(shape)) :]))


def draw_clip(b: ModelGenerator, op: str, x: Value) -> Call:
    low, high = (filled(b.dtype(x), (), b.rng.choice(bounds)) for bounds in ((0, 0, -1, -3, 2), (6, 1, 1, 3, 0)))
    return Call(x, min=maybe(b, low, 0.8), max=maybe(b, high, 0.8))


def draw_where(b: ModelGenerator, op: str, x: Value) -> Call:
    choices: list[Operand] = [x, partner(b, x)]
    b.rng.shuffle(choices)
    return Call(partner(b, x, DType.BOOL), *choices)


def draw_cast(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, to=int(b.dtype(x) if b.chance(0.1) else b.rng.choice(_CAST_TARGETS)))


def draw_cast_like(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, b.pick(lambda value: True) if b.chance(0.5) else tensor(b, b.rng.choice(ANY), []))


def draw_reduction(b: ModelGenerator, op: str, x: Value) -> Call:
    axes = maybe(b, some_axes(b, b.rank(x)), 0.9)
    return Call(x, axes=axes, keepdims=b.rng.choice((None, 0, 0, 1)), noop_with_empty_axes=maybe(b, 1, 0.05))


def draw_arg_extreme(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = maybe(b, some_axis(b, b.rank(x)), 0.9)
    return Call(x, axis=axis, keepdims=maybe(b, 0), select_last_index=maybe(b, 1, 0.2))


def draw_softmax(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, axis=maybe(b, some_axis(b, b.rank(x)), 0.8 if b.rank(x) > 1 else 1))


def draw_cumulative(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = np.array(some_axis(b, b.rank(x)), np.int64)
    return Call(x, axis, exclusive=maybe(b, 1, 0.3), reverse=maybe(b, 1, 0.3))


def draw_top_k(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = some_axis(b, b.rank(x))
    count = b.rng.randint(1, max(usual(b.shape(x)[axis]), 1))
    return Call(x, k=np.array([count], np.int64), axis=axis, largest=maybe(b, 0, 0.3), outputs=2)


def draw_fake_quantize(b: ModelGenerator, op: str, x: Value) -> Call:
    scale = b.constant(np.array(b.rng.choice((0.5, 0.03, 1.0)), np.float32))
    zero = b.constant(filled(b.rng.choice((DType.INT8, DType.UINT8)), (), b.rng.choice((0, 3, 100))))
    return Call(b.add("QuantizeLinear", x, scale, zero), scale, zero)
