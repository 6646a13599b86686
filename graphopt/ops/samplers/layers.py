"""Recipes for products, convolutions, pools and normalizations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphopt.ir import Value
from graphopt.ops.call import Call
from graphopt.ops.samplers.base import (
    Operand,
    Reject,
    fixed,
    maybe,
    sizes,
    some_axis,
    tensor,
    usual,
    weight,
)

if TYPE_CHECKING:
    from graphopt.testing.generation.builder import ModelGenerator

_EPSILONS = (1e-5, 1e-3, 0.1)


def draw_matmul(b: ModelGenerator, op: str, x: Value) -> Call:
    shape, width, roll = b.shape(x), b.rng.randint(1, 4), b.rng.random()
    if roll < 0.1 and len(shape) > 1:
        return Call(weight(b, x, width, shape[-2]), x)
    if roll < 0.65 and isinstance(shape[-1], int):
        return Call(x, weight(b, x, shape[-1], width))
    batch = shape[:-2] if b.chance(0.7) else [1]
    return Call(x, tensor(b, b.dtype(x), [shape[-1]] if roll > 0.93 else [*batch, shape[-1], width]))


def draw_gemm(b: ModelGenerator, op: str, x: Value) -> Call:
    flip_a, flip_b, width = maybe(b, 1, 0.2), maybe(b, 1), b.rng.randint(1, 4)
    rows, depth = b.shape(x)[:: -1 if flip_a else 1]
    shape = [width, depth] if flip_b else [depth, width]
    matrix = weight(b, x, *shape) if isinstance(depth, int) and b.chance(0.8) else tensor(b, b.dtype(x), shape)
    bias = tensor(b, b.dtype(x), b.rng.choice(([width], [width], [], [1, width], [rows, 1], [rows, width])))
    scales = {name: maybe(b, b.rng.choice((0.5, 2.0, -1.0)), 0.25) for name in ("alpha", "beta")}
    return Call(x, matrix, maybe(b, bias, 0.7), transA=flip_a, transB=flip_b, **scales)


def draw_einsum(b: ModelGenerator, op: str, x: Value) -> Call:
    shape = b.shape(x)
    left = "bij"[-len(shape) :]
    if b.chance(0.3):
        kept = b.rng.sample(left, b.rng.randint(len(left) - 1, len(left)))
        return Call(x, equation=f"{left}->{''.join(kept)}")
    right = b.rng.choice(("jk", "kj", left.replace("i", "k"), left))
    dims = dict(zip(left, shape, strict=True)) | {"k": b.rng.randint(1, 3)}
    result = [letter for letter in "bik" if letter in left + right]
    if b.chance(0.2):
        b.rng.shuffle(result)
    return Call(x, tensor(b, b.dtype(x), [dims[i] for i in right]), equation=f"{left},{right}->{''.join(result)}")


def _window(b: ModelGenerator, x: Value) -> tuple[list[int], dict[str, Any]]:
    spatial = [usual(size) for size in b.shape(x)[2:]]
    if 0 in spatial:
        raise Reject
    kernel = [b.rng.randint(1, min(size, 3)) for size in spatial]
    settings: dict[str, Any] = {"strides": maybe(b, [b.rng.randint(1, 2) for _ in spatial], 0.3)}
    if b.chance(0.15):
        settings["auto_pad"] = b.rng.choice(("SAME_UPPER", "SAME_LOWER", "VALID"))
    else:
        settings["pads"] = maybe(b, [b.rng.randrange(size) for size in kernel * 2])
    return kernel, settings


def draw_convolution(b: ModelGenerator, op: str, x: Value) -> Call:
    channels, (kernel, settings) = fixed(b.shape(x)[1]), _window(b, x)
    if not channels:
        raise Reject
    group = b.rng.choice((1, 1, 1, channels, 2 - channels % 2))
    each = b.rng.randint(1, 3)
    shape = (each * group, channels // group) if op == "Conv" else (channels, each)
    if "auto_pad" not in settings:
        settings["dilations"] = maybe(b, [b.rng.randint(1, 2) for _ in kernel], 0.15)
    elif op == "ConvTranspose":
        del settings["auto_pad"]
    bias = maybe(b, weight(b, x, each * group))
    settings |= {"group": group if group > 1 else None, "kernel_shape": maybe(b, kernel)}
    return Call(x, weight(b, x, *shape, *kernel), bias, **settings)


def draw_pool(b: ModelGenerator, op: str, x: Value) -> Call:
    kernel, settings = _window(b, x)
    if op == "AveragePool":
        settings["count_include_pad"] = maybe(b, 1)
    return Call(x, kernel_shape=kernel, ceil_mode=maybe(b, 1, 0.15 * ("pads" in settings)), **settings)


def draw_global_pool(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x)


def draw_batch_normalization(b: ModelGenerator, op: str, x: Value) -> Call:
    scale, shift, mean, spread = (weight(b, x, b.shape(x)[1]) for _ in range(4))
    variance = np.abs(spread) + spread.dtype.type(0.125)
    return Call(x, scale, shift, mean, variance, epsilon=maybe(b, b.rng.choice(_EPSILONS)))


def draw_instance_normalization(b: ModelGenerator, op: str, x: Value) -> Call:
    scale, shift = (weight(b, x, b.shape(x)[1]) for _ in range(2))
    if b.chance(0.3):
        scale, shift = np.ones_like(scale), np.zeros_like(shift)
    return Call(x, scale, shift, epsilon=maybe(b, b.rng.choice(_EPSILONS)))


def draw_layer_normalization(b: ModelGenerator, op: str, x: Value) -> Call:
    axis = some_axis(b, b.rank(x)) if b.chance(0.3) else None
    shape = b.shape(x)[-1 if axis is None else axis :]
    shift = maybe(b, weight(b, x, *shape)) if op == "LayerNormalization" else None
    return Call(x, weight(b, x, *shape), shift, axis=axis, epsilon=maybe(b, b.rng.choice(_EPSILONS)))


def draw_lp_normalization(b: ModelGenerator, op: str, x: Value) -> Call:
    return Call(x, axis=some_axis(b, b.rank(x)), p=maybe(b, 1))


def draw_resize(b: ModelGenerator, op: str, x: Value) -> Call:
    if b.opset < 13:
        raise Reject
    shape, mode = b.shape(x), maybe(b, "linear")
    factors = [1, 1, *(b.rng.choice((1, 2, 2, 3)) for _ in shape[2:])]
    settings = {"mode": mode, "coordinate_transformation_mode": maybe(b, "asymmetric")}
    if b.chance(0.5):
        return Call(x, None, np.array(factors, np.float32), **settings)
    target: Operand = b.add("Mul", b.add("Shape", x), factors) if b.chance(0.6) else None
    return Call(x, None, None, target or sizes(b, [*shape[:2], *(size + 1 for size in factors[2:])]), **settings)
