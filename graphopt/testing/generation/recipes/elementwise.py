"""Recipes for element-wise operators and reductions."""

import numpy as np

from graphopt.ir import DType, Value
from graphopt.ir.traits import REDUCTIONS
from graphopt.testing.generation.arrays import filled, notable_array
from graphopt.testing.generation.builder import Builder, Operand
from graphopt.testing.generation.recipes.base import (
    ANY,
    BOOLS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SOME_AXES,
    Call,
    maybe,
    partner,
    recipe,
    some_axes,
    some_axis,
    tensor,
    usual,
)

_CAST_TARGETS = (*dict.fromkeys(ANY), DType.FLOAT, DType.INT64, DType.INT16, DType.UINT32)


@recipe("Identity Size")
@recipe("Abs Neg Relu Sign", NUMBERS)
@recipe("Not", BOOLS)
@recipe("BitwiseNot", INTEGERS)
@recipe("Asinh Atan Ceil Cos Cosh Erf Exp Floor HardSwish IsNaN Log Mish Reciprocal Round", FLOATS)
@recipe("Dropout Sigmoid Sin Sinh Softplus Softsign Sqrt Tanh", FLOATS)
def _unary(b: Builder, op: str, x: Value) -> Call:
    return Call(x)


@recipe("Celu Elu LeakyRelu Selu ThresholdedRelu", FLOATS)
def _sloped(b: Builder, op: str, x: Value) -> Call:
    return Call(x, alpha=maybe(b, b.rng.choice((0.1, 0.5, 1.0, 2.0))))


@recipe("HardSigmoid", FLOATS)
def _hard_sigmoid(b: Builder, op: str, x: Value) -> Call:
    return Call(x, alpha=maybe(b, b.rng.choice((1 / 6, 1 / 6, 0.25)), 0.7), beta=maybe(b, b.rng.choice((0.5, 0.6))))


@recipe("Gelu", FLOATS)
def _gelu(b: Builder, op: str, x: Value) -> Call:
    return Call(x, approximate=maybe(b, "tanh"))


@recipe("IsInf", FLOATS)
def _is_inf(b: Builder, op: str, x: Value) -> Call:
    return Call(x, detect_negative=maybe(b, 0, 0.3), detect_positive=maybe(b, 0, 0.3))


@recipe("Equal")
@recipe("Add Div Greater GreaterOrEqual Less LessOrEqual Mul Sub", NUMBERS)
@recipe("And Or Xor", BOOLS)
@recipe("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS)
def _binary(b: Builder, op: str, x: Value) -> Call:
    other = partner(b, x)
    return Call(other, x) if b.chance(0.25) else Call(x, other)


@recipe("Max Min", NUMBERS)
@recipe("Mean Sum", FLOATS)
def _variadic(b: Builder, op: str, x: Value) -> Call:
    operands: list[Operand] = [x, *(partner(b, x) for _ in range(b.rng.choice((0, 1, 1, 1, 1, 2))))]
    b.rng.shuffle(operands)
    return Call(*operands)


@recipe("Mod", NUMBERS)
def _mod(b: Builder, op: str, x: Value) -> Call:
    divisor = filled(b.dtype(x), (), b.rng.choice((2, 3, -3, 1)))
    return Call(x, divisor, fmod=1 if b.dtype(x).is_float else maybe(b, 1))


@recipe("Pow", FLOATS)
def _pow(b: Builder, op: str, x: Value) -> Call:
    dtype = DType.INT64 if b.chance(0.1) else b.dtype(x)
    return Call(x, filled(dtype, (1,) * b.chance(0.1), b.rng.choice((2, 2, 3, 1, -1, 0.5, -0.5, 0))))


@recipe("PRelu", FLOATS)
def _prelu(b: Builder, op: str, x: Value) -> Call:
    shape = [size if isinstance(size, int) and b.chance(0.5) else 1 for size in b.shape(x)]
    return Call(x, notable_array(b.rng, b.dtype(x), shape[b.rng.randint(0, len(shape)) :]))


@recipe("Clip", NUMBERS)
def _clip(b: Builder, op: str, x: Value) -> Call:
    low, high = (filled(b.dtype(x), (), b.rng.choice(bounds)) for bounds in ((0, 0, -1, -3, 2), (6, 1, 1, 3, 0)))
    return Call(x, min=maybe(b, low, 0.8), max=maybe(b, high, 0.8))


@recipe("Where")
def _where(b: Builder, op: str, x: Value) -> Call:
    choices: list[Operand] = [x, partner(b, x)]
    b.rng.shuffle(choices)
    return Call(partner(b, x, DType.BOOL), *choices)


@recipe("Cast")
def _cast(b: Builder, op: str, x: Value) -> Call:
    return Call(x, to=int(b.dtype(x) if b.chance(0.1) else b.rng.choice(_CAST_TARGETS)))


@recipe("CastLike")
def _cast_like(b: Builder, op: str, x: Value) -> Call:
    return Call(x, b.pick(lambda value: True) if b.chance(0.5) else tensor(b, b.rng.choice(ANY), []))


@recipe(REDUCTIONS - {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}, FLOATS, SOME_AXES)
@recipe("ReduceMax ReduceMean ReduceMin ReduceSum", NUMBERS, SOME_AXES)
def _reduction(b: Builder, op: str, x: Value) -> Call:
    axes = maybe(b, some_axes(b, b.rank(x)), 0.9)
    return Call(x, axes=axes, keepdims=b.rng.choice((None, 0, 0, 1)), noop_with_empty_axes=maybe(b, 1, 0.05))


@recipe("ArgMax ArgMin", NUMBERS, SOME_AXES)
def _arg_extreme(b: Builder, op: str, x: Value) -> Call:
    axis = maybe(b, some_axis(b, b.rank(x)), 0.9)
    return Call(x, axis=axis, keepdims=maybe(b, 0), select_last_index=maybe(b, 1, 0.2))


@recipe("Hardmax LogSoftmax Softmax", FLOATS, SOME_AXES)
def _softmax(b: Builder, op: str, x: Value) -> Call:
    return Call(x, axis=maybe(b, some_axis(b, b.rank(x)), 0.8 if b.rank(x) > 1 else 1))


@recipe("CumSum", NUMBERS, SOME_AXES)
def _cumulative(b: Builder, op: str, x: Value) -> Call:
    axis = np.array(some_axis(b, b.rank(x)), np.int64)
    return Call(x, axis, exclusive=maybe(b, 1, 0.3), reverse=maybe(b, 1, 0.3))


@recipe("TopK", NUMBERS, SOME_AXES)
def _top_k(b: Builder, op: str, x: Value) -> Call:
    axis = some_axis(b, b.rank(x))
    count = b.rng.randint(1, max(usual(b.shape(x)[axis]), 1))
    return Call(x, k=np.array([count], np.int64), axis=axis, largest=maybe(b, 0, 0.3), outputs=2)


@recipe("DequantizeLinear", (DType.FLOAT,))
def _fake_quantize(b: Builder, op: str, x: Value) -> Call:
    scale = b.constant(np.array(b.rng.choice((0.5, 0.03, 1.0)), np.float32))
    zero = b.constant(filled(b.rng.choice((DType.INT8, DType.UINT8)), (), b.rng.choice((0, 3, 100))))
    return Call(b.add("QuantizeLinear", x, scale, zero), scale, zero)
