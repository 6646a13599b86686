"""Graphs in the shapes that real models have, which nodes drawn one by one would never form."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.ops.samplers.arrays import filled, random_array
from graphopt.ops.samplers.base import SINGLE, Reject, Size, fixed, maybe, sizes, weight
from graphopt.testing.case import Case
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.graphs import random_case, some_operators
from graphopt.testing.generation.recipes import microsoft_operators
from graphopt.testing.generation.scope import Family, Scope
from graphopt.testing.generation.storage import vary_storage

_RANDOM_SHARE = 15
"""Against one of each other family."""

_TRIES = 4
_LOWEST_OPSET = 13


def any_case(seed: int, steps: Sequence[int], scope: Scope, operators: Sequence[str] | None = None) -> Case | None:
    """Of one of the scope's families. Random graphs are drawn from `operators`. See `random_case` for `steps`."""
    rng = random.Random(f"family {seed}")
    family = rng.choices(scope.families, [_RANDOM_SHARE if item is Family.RANDOM else 1 for item in scope.families])[0]
    if family is Family.RANDOM:
        return random_case(seed, steps, operators, scope)
    for _ in range(_TRIES):
        b = ModelGenerator(rng, scope.opset(rng, _LOWEST_OPSET), dynamic=rng.random() < 0.6, scope=scope)
        with contextlib.suppress(Reject):
            outputs = _FAMILIES[family](b)
            for step in steps[3::3]:
                b.rng = random.Random(step)
                outputs[0] = b.grow(scope.operators or some_operators(b.rng), outputs[0]) or outputs[0]
            case = b.finish(outputs)
            vary_storage(rng, case, scope.without)
            return case
    return None


def _some_size(b: ModelGenerator) -> Size:
    return b.rng.choice(b.dynamic_axes) if b.dynamic_axes and b.chance(0.7) else b.scope.size(b.rng)


def _number(b: ModelGenerator, x: Value, number: float) -> Array:
    return filled(b.dtype(x), (), number)


# Transformers


def _transformer(b: ModelGenerator) -> list[Value]:
    """Attention, a feed-forward layer or both, with normalizations and residuals, as exporters write them."""
    heads, depth = b.rng.choice((1, 2, 3)), b.rng.choice((2, 4))
    x = b.input(b.rng.choice(b.scope.dtypes(SINGLE)), [_some_size(b), _some_size(b), heads * depth])
    caches: list[Value] = []
    layers: list[Callable[[Value], Value]] = [lambda x: _attention(b, x, heads, caches), lambda x: _feed_forward(b, x)]
    normalizes_first = b.chance(0.5)
    for layer in b.rng.choice((layers[:1], layers[:1], layers[1:], layers)):
        x = b.add("Add", x, layer(_normalized(b, x) if normalizes_first else x))
        x = x if normalizes_first else _normalized(b, x)
    return [x, *caches]


def _linear(b: ModelGenerator, x: Value, width: int) -> Value:
    depth = fixed(b.shape(x)[-1])
    y = b.add("MatMul", x, weight(b, x, depth, width) * _number(b, x, depth**-0.5))
    return b.add("Add", y, weight(b, x, width)) if b.chance(0.6) else y


def _normalized(b: ModelGenerator, x: Value) -> Value:
    width, epsilon, centers = b.shape(x)[-1], b.rng.choice((1e-5, 1e-6, 1e-3)), b.chance(0.6)
    if b.opset >= 17 and b.chance(0.3):
        return b.add("LayerNormalization", x, weight(b, x, width), weight(b, x, width), epsilon=epsilon)
    if centers:
        x = b.add("Sub", x, b.add("ReduceMean", x, axes=[-1]))
    squares = b.add("Pow", x, _number(b, x, 2)) if b.chance(0.6) else b.add("Mul", x, x)
    spread = b.add("Sqrt", b.add("Add", b.add("ReduceMean", squares, axes=[-1]), _number(b, x, epsilon)))
    x = b.add("Div", x, spread) if b.chance(0.6) else b.add("Mul", x, b.add("Reciprocal", spread))
    x = b.add("Mul", x, weight(b, x, width))
    return b.add("Add", x, weight(b, x, width)) if centers else x


def _attention(b: ModelGenerator, x: Value, heads: int, caches: list[Value]) -> Value:
    batch, length, width = b.shape(x)
    depth = fixed(width) // heads

    def viewed(value: Value, *rest: int) -> Value:
        return b.add("Reshape", value, [0, 0, *rest] if b.chance(0.6) else sizes(b, [batch, length, *rest]))

    query, key, value = (
        b.add("Transpose", viewed(_linear(b, x, heads * depth), heads, depth), perm=[0, 2, 1, 3]) for _ in range(3)
    )
    if b.chance(0.25):
        angles = b.input(b.dtype(x), [1, 1, length, depth // 2])
        angles = b.add("Concat", angles, angles, axis=-1)
        cos, sin = b.add("Cos", angles), b.add("Sin", angles)
        query, key = (_rotated(b, part, cos, sin) for part in (query, key))
    if b.chance(0.25):
        past = [batch, heads, _some_size(b), depth]
        key, value = caches[:] = [b.add("Concat", b.input(b.dtype(x), past), part, axis=2) for part in (key, value)]
    scales_first = b.chance(0.3)
    if scales_first:
        query = b.add("Mul", query, _number(b, x, depth**-0.5))
    scores = b.add("MatMul", query, b.add("Transpose", key, perm=[0, 1, 3, 2]))
    if not scales_first:
        scores = b.add("Div", scores, _number(b, x, depth**0.5))
    mixed = b.add("MatMul", b.add("Softmax", _masked(b, scores), axis=b.rng.choice((-1, 3))), value)
    return _linear(b, viewed(b.add("Transpose", mixed, perm=[0, 2, 1, 3]), heads * depth), heads * depth)


def _rotated(b: ModelGenerator, x: Value, cos: Value, sin: Value) -> Value:
    half = fixed(b.shape(x)[-1]) // 2
    first, second = (b.add("Slice", x, starts=[start], ends=[start + half], axes=[3]) for start in (0, half))
    turned = b.add("Concat", b.add("Neg", second), first, axis=-1)
    return b.add("Add", b.add("Mul", x, cos), b.add("Mul", turned, sin))


def _masked(b: ModelGenerator, scores: Value) -> Value:
    (batch, _, queries, keys), roll = b.shape(scores), b.rng.random()
    lowest = _number(b, scores, b.rng.choice((-1e4, -math.inf, float(np.finfo(b.dtype(scores).numpy).min))))
    if roll < 0.3:
        kept = b.add("Cast", b.input(DType.BOOL, [batch, 1, 1, keys]), to=int(b.dtype(scores)))
        return b.add("Add", scores, b.add("Mul", b.add("Sub", _number(b, scores, 1), kept), lowest))
    if roll < 0.5:
        return b.add("Where", b.input(DType.BOOL, [batch, 1, queries, keys]), scores, lowest)
    if roll < 0.75 and isinstance(queries, int) and isinstance(keys, int):
        return b.add("Add", scores, np.triu(np.full((queries, keys), lowest), 1 + keys - queries))
    return scores


def _feed_forward(b: ModelGenerator, x: Value) -> Value:
    width, roll = fixed(b.shape(x)[-1]), b.rng.random()
    y = _linear(b, x, 2 * width)
    if roll < 0.3:
        return _linear(b, b.add("Mul", b.add("Mul", y, b.add("Sigmoid", y)), _linear(b, x, 2 * width)), width)
    if roll < 0.7:
        curve = b.add("Erf", b.add("Div", y, _number(b, x, math.sqrt(2))))
    else:
        cubic = b.add("Add", y, b.add("Mul", b.add("Pow", y, _number(b, x, 3)), _number(b, x, 0.044715)))
        curve = b.add("Tanh", b.add("Mul", cubic, _number(b, x, math.sqrt(2 / math.pi))))
    y = b.add("Mul", b.add("Mul", y, b.add("Add", curve, _number(b, x, 1))), _number(b, x, 0.5))
    return _linear(b, y, width)


# Quantized models

_BETWEEN_QUANTIZERS = ("Relu", "Clip", "Add", "MaxPool", "Reshape", "Transpose", "Concat", "Sigmoid", "Identity")
_SCALES = (0.5, 0.125, 0.03, 0.1)


def _quantized(b: ModelGenerator) -> list[Value]:
    """Layers between QuantizeLinear and DequantizeLinear, on integers, or with inputs quantized as they come."""
    shape = [_some_size(b), *(b.scope.size(b.rng) for _ in range(b.rng.choice((1, 2, 3, 3))))]
    x, form = b.input(DType.FLOAT, shape), b.rng.choice((_simulated, _simulated, _on_integers, _dynamic))
    for _ in range(b.rng.randint(1, 2)):
        x = form(b, x)
    return [x]


def _grid(b: ModelGenerator, dtype: DType | None = None) -> tuple[Value, Value]:
    """A scale and a zero point."""
    dtype = dtype or b.rng.choice((DType.UINT8, DType.INT8))
    zero = b.rng.choice((0, 128, 100) if dtype.is_unsigned else (0, 0, -128, 5))
    return b.constant(np.array(b.rng.choice(_SCALES), np.float32)), b.constant(filled(dtype, (), zero))


def _codes(b: ModelGenerator, *shape: Size) -> Array:
    return random_array(b.rng, DType.INT8, [fixed(size) for size in shape]) * np.int8(b.rng.choice((1, 10)))


def _simulated(b: ModelGenerator, x: Value) -> Value:
    grid = _grid(b)
    x = b.add("DequantizeLinear", b.add("QuantizeLinear", x, *grid), *grid)
    if b.chance(0.6) and b.rank(x) > 1:
        is_image, width = b.rank(x) == 4, b.rng.randint(1, 4)
        codes = _codes(b, width, b.shape(x)[1], 1, 1) if is_image else _codes(b, b.shape(x)[-1], width)
        shape = (width,) * b.chance(0.5)
        scales = np.abs(random_array(b.rng, DType.FLOAT, shape)) / np.float32(50) + np.float32(0.001)
        axis = int(not is_image) if shape else None
        weights = b.add("DequantizeLinear", codes, scales, maybe(b, np.zeros(shape, np.int8), 0.7), axis=axis)
        x = b.add("Conv", x, weights, maybe(b, weight(b, x, width))) if is_image else b.add("MatMul", x, weights)
    x = (b.chance(0.7) and b.grow(_BETWEEN_QUANTIZERS, x)) or x
    grid = grid if b.chance(0.4) else _grid(b)
    return b.add("DequantizeLinear", b.add("QuantizeLinear", x, *grid), *grid)


def _on_integers(b: ModelGenerator, x: Value) -> Value:
    before, after, width = _grid(b, DType.UINT8), _grid(b, DType.UINT8), b.rng.randint(1, 4)
    op, shape = ("QLinearConv", (width, b.shape(x)[1], 1, 1)) if b.rank(x) == 4 else ("QLinearMatMul", None)
    codes = _codes(b, *(shape or (b.shape(x)[-1], width)))
    weights = codes, np.array(0.02, np.float32), np.array(0, np.int8)
    return b.add("DequantizeLinear", b.add(op, b.add("QuantizeLinear", x, *before), *before, *weights, *after), *after)


def _dynamic(b: ModelGenerator, x: Value) -> Value:
    quantizer, width = b.add("DynamicQuantizeLinear", x, outputs=3).producer, b.rng.randint(1, 4)
    assert quantizer is not None
    codes, scale, zero = quantizer.outputs
    sums = b.add("MatMulInteger", codes, _codes(b, b.shape(x)[-1], width), zero, np.array(0, np.int8))
    y = b.add("Mul", b.add("Cast", sums, to=int(DType.FLOAT)), b.add("Mul", scale, np.array(0.02, np.float32)))
    return b.add("Add", y, weight(b, y, width)) if b.chance(0.6) else y


def _microsoft(b: ModelGenerator) -> list[Value]:
    node = b.apply(b.rng.choice(microsoft_operators())).producer
    assert node is not None
    return [value for value in node.outputs if value in b.pool]


_FAMILIES: dict[Family, Callable[[ModelGenerator], list[Value]]] = {
    Family.TRANSFORMER: _transformer,
    Family.QUANTIZED: _quantized,
    Family.MICROSOFT: _microsoft,
}
