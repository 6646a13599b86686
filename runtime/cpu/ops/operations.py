"""What each element-wise operator does to vectors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from graphopt.ir import DType, Node
from graphopt.runtime.cpu.codegen import BOOL, F32, Builder, ElementType, Val, functions, half_precision
from graphopt.runtime.cpu.view import NATIVE_TYPES, Decline, require
from graphopt.runtime.registry import Kernel

_F = TypeVar("_F", bound=Callable[..., Val])
_Typing = Callable[[Sequence[ElementType]], ElementType]

_COMPUTED_TYPES = NATIVE_TYPES - {np.dtype(np.float16)}
_HALVES = {
    DType.FLOAT16: (half_precision.from_float16, half_precision.to_float16),
    DType.BFLOAT16: (half_precision.from_bfloat16, half_precision.to_bfloat16),
}
_CAST_TARGETS = frozenset([*map(DType.of, _COMPUTED_TYPES), *_HALVES])

DIVISIONS = "Div", "Mod"

MAX_OPERANDS = 64
"""Of one loop. LLVM's time grows faster than their number."""


@dataclass(frozen=True)
class Operation:
    """An operator with its attributes. The description stands for all of it, in comparisons and in the cache."""

    description: str
    emit: Callable[..., Val] = field(compare=False, repr=False)
    result_type: _Typing = field(compare=False, repr=False)
    """Declines types that it does not take."""


def _taking(kinds: str, result: ElementType | None = None) -> _Typing:
    def result_type(types: Sequence[ElementType]) -> ElementType:
        require(len(set(types)) == 1 and (types[0] == F32 or (types[0].kind in kinds and types[0] in _COMPUTED_TYPES)))
        return types[0] if result is None else result

    return result_type


_FLOAT32, _NUMBERS, _COMPARISON = _taking(""), _taking("fiu"), _taking("fiub", BOOL)

OPERATIONS: dict[str, tuple[Kernel, _Typing]] = {}


def operation(op: str, result_type: _Typing = _FLOAT32, *, since: int = 1) -> Callable[[_F], _F]:
    """Register `function(k, *operands, **attributes)`. An omitted operand is None."""

    def register(function: _F) -> _F:
        OPERATIONS[op] = Kernel(op, since, function, frozenset(), frozenset()), result_type
        return function

    return register


def find_operation(node: Node) -> Operation | None:
    if node.op not in OPERATIONS or node.opset < OPERATIONS[node.op][0].since or len(node.outputs) != 1:
        return None
    if len(node.inputs) > MAX_OPERANDS:
        return None
    kernel, result_type = OPERATIONS[node.op]
    if node.op == "Cast":
        return cast(DType(to).numpy) if (to := node.get("to")) in _CAST_TARGETS else None
    emit = kernel.bind(node)
    return Operation(f"{node.op}{getattr(emit, 'keywords', '')}", emit, result_type)


@functools.cache
def plain(op: str) -> Operation:
    """An operator with its default attributes."""
    kernel, result_type = OPERATIONS[op]
    return Operation(op, kernel.function, result_type)


def cast(dtype: ElementType) -> Operation:
    to = int(DType.of(dtype))
    return Operation(f"Cast{to}", functools.partial(_cast, to=to), functools.partial(_cast_type, to))


def accepts(node: Node, operation: Operation) -> bool:
    """Whether the operation takes the node's operands, as far as their types and constants tell."""
    operands = node.operands
    try:
        exponent = operands[1].constant if node.op == "Pow" else None
        if exponent is not None and exponent.size == 1:
            operation, operands = power(exponent.numpy().item()), operands[:1]
        dtype = operation.result_type([value.dtype.numpy for value in operands])
        require(node.op not in DIVISIONS or dtype.kind == "f" or operands[1].constant is not None)
    except (Decline, IndexError, ValueError):
        return False
    return True


def power(exponent: float) -> Operation:
    """Pow with a known exponent. The usual ones need no logarithm."""
    forms: dict[float, Callable[[Builder, Val], Val]] = {
        1: lambda k, x: x,
        2: lambda k, x: x * x,
        3: lambda k, x: x * x * x,
        4: lambda k, x: (x * x) * (x * x),
        -1: lambda k, x: 1 / x,
        0.5: _root,
        -0.5: lambda k, x: 1 / _root(k, x),
    }
    require(math.isnan(exponent) or float(np.float32(exponent)) == exponent)
    general = functools.partial(_pow, y=exponent)
    return Operation(f"Pow{float(exponent)!r}", forms.get(exponent, general), _FLOAT32)


def _root(k: Builder, x: Val) -> Val:
    return k.select(x.eq(-math.inf), math.inf, k.intrinsic("sqrt", x + 0))


def _cast_type(to: int, types: Sequence[ElementType]) -> ElementType:
    (source,), target = types, DType(to).numpy
    require(source in _COMPUTED_TYPES or DType.of(source) in _HALVES)
    if to in _HALVES:  # by way of float32, which must not round first
        require(source == F32 or source.itemsize <= 2 or (source.kind != "f" and to == DType.FLOAT16))
    return target


def _where_type(types: Sequence[ElementType]) -> ElementType:
    require(len(types) == 3 and types[0] == BOOL and types[1] == types[2] and types[1] in _COMPUTED_TYPES)
    return types[1]


def _logical_type(types: Sequence[ElementType]) -> ElementType:
    require(set(types) == {BOOL})
    return BOOL


def _integer_type(types: Sequence[ElementType]) -> ElementType:
    require(len(set(types)) == 1 and types[0].kind in "iu")
    return types[0]


def _folding(combine: Callable[[Val, Val], Val]) -> Callable[..., Val]:
    return lambda k, *operands: functools.reduce(combine, operands)


def _applying(function: Callable[..., Val]) -> Callable[..., Val]:
    return lambda k, *operands: function(*operands)


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda k, x: k.intrinsic(name, x)


_OPERATORS: list[tuple[_Typing, int, dict[str, Callable[..., Val]]]] = [
    (_NUMBERS, 7, {"Add": Val.__add__, "Sub": Val.__sub__, "Mul": Val.__mul__, "Neg": Val.__neg__}),
    (_FLOAT32, 7, {"Reciprocal": lambda x: 1 / x}),
    (_integer_type, 18, {"BitwiseAnd": Val.__and__, "BitwiseOr": Val.__or__, "BitwiseXor": Val.__xor__}),
    (_integer_type, 18, {"BitwiseNot": Val.__invert__}),
    (_COMPARISON, 7, {"Less": Val.__lt__, "Greater": Val.__gt__, "Equal": Val.eq}),
    (_COMPARISON, 7, {"LessOrEqual": Val.__le__, "GreaterOrEqual": Val.__ge__}),
    (_logical_type, 7, {"And": Val.__and__, "Or": Val.__or__, "Xor": Val.__xor__, "Not": Val.__invert__}),
    (_FLOAT32, 1, {"Exp": functions.exp, "Log": functions.log, "Sin": functions.sin, "Cos": functions.cos}),
    (_FLOAT32, 1, {"Sigmoid": functions.sigmoid, "Tanh": functions.tanh, "Erf": functions.erf, "Atan": functions.atan}),
]
for _typing, _since, _functions in _OPERATORS:
    for _op, _function in _functions.items():
        operation(_op, _typing, since=_since)(_applying(_function))
for _op, _name in {"Sqrt": "sqrt", "Floor": "floor", "Ceil": "ceil", "Round": "roundeven"}.items():
    operation(_op)(_intrinsic(_name))

operation("Sum", since=8)(_folding(Val.__add__))
operation("Max", _NUMBERS, since=8)(_folding(functions.maximum))
operation("Min", _NUMBERS, since=8)(_folding(functions.minimum))


def _safe_divisor(k: Builder, b: Val) -> Val:
    """1 in place of what would trap. The planner has checked for zeros, but for those that fill up a vector."""
    return k.select(b.eq(0) | b.eq(-1) if b.dtype.kind == "i" else b.eq(0), 1, b)


@operation("Div", _NUMBERS, since=7)
def _divide(k: Builder, a: Val, b: Val) -> Val:
    if a.dtype.kind == "f":
        return a / b
    quotient = a // _safe_divisor(k, b)
    return k.select(b.eq(-1), -a, quotient) if a.dtype.kind == "i" else quotient


@operation("Mod", _integer_type, since=10)
def _modulo(k: Builder, a: Val, b: Val, *, fmod: int = 0) -> Val:
    rest = a % _safe_divisor(k, b)
    return rest if fmod or a.dtype.kind == "u" else k.select(rest.ne(0) & ((rest ^ b) < 0), rest + b, rest)


@operation("Abs", _NUMBERS)
def _absolute(k: Builder, x: Val) -> Val:
    return k.intrinsic("fabs", x) if x.dtype.kind == "f" else k.select(x < 0, -x, x)


@operation("Pow", since=7)
def _pow(k: Builder, x: Val, y: Val | float) -> Val:
    return functions.power(*k.unify(x, y))


@operation("Cast", since=6)
def _cast(k: Builder, x: Val, *, to: int) -> Val:
    target = DType(to).numpy
    if (source := DType.of(x.dtype)) in _HALVES:
        x = _HALVES[source][0](x.bits_as(half_precision.U16))
    if to in _HALVES:
        return _HALVES[DType(to)][1](x.to(F32)).bits_as(target)
    if x.dtype.kind == "f" and target.kind in "iu":  # what no integer holds has no defined result: NumPy's is kept
        limits = np.iinfo(target)
        k.require(~k.any(~((x >= float(limits.min)) & (x < float(limits.max + 1)))))
    return x.to(target)


@operation("Where", _where_type)
def _where(k: Builder, condition: Val, yes: Val, no: Val) -> Val:
    return k.select(condition, yes, no)


@operation("IsNaN", _taking("f", BOOL), since=9)
def _is_nan(k: Builder, x: Val) -> Val:
    return x.ne(x)


@operation("Relu", _NUMBERS)
def _relu(k: Builder, x: Val) -> Val:
    return k.max(x, 0)


@operation("LeakyRelu")
def _leaky_relu(k: Builder, x: Val, *, alpha: float = 0.01) -> Val:
    return k.select(x < 0, x * alpha, x)


@operation("PRelu", since=7)
def _prelu(k: Builder, x: Val, slope: Val) -> Val:
    return k.select(x < 0, x * slope, x)


@operation("Clip", _NUMBERS, since=6)
def _clip(k: Builder, x: Val, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None) -> Val:
    """An omitted bound is the type's finite limit, so it does clip an infinity."""
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else None
    for choose, bounds in (k.max, (low, min, largest and -largest)), (k.min, (high, max, largest)):
        if (bound := next((bound for bound in bounds if bound is not None), None)) is not None:
            x = choose(x, bound)
    return x


@operation("ThresholdedRelu")
def _thresholded_relu(k: Builder, x: Val, *, alpha: float = 1.0) -> Val:
    return k.select(x > alpha, x, 0)


@operation("Elu")
def _elu(k: Builder, x: Val, *, alpha: float = 1.0) -> Val:
    return k.select(x < 0, functions.expm1(x) * alpha, x)


@operation("Selu")
def _selu(k: Builder, x: Val, *, alpha: float, gamma: float) -> Val:
    return _elu(k, x + 0.0, alpha=alpha) * gamma  # -0 gives +0


@operation("Softplus")
def _softplus(k: Builder, x: Val) -> Val:
    return k.max(x, 0) + functions.log1p(functions.exp(-k.intrinsic("fabs", x)))


@operation("Mish", since=18)
def _mish(k: Builder, x: Val) -> Val:
    """tanh(log(1 + e)) is a ratio of polynomials in e, which has long been 1 where e would overflow."""
    power = functions.exp(k.min(x, 20))
    numerator = power * (power + 2)
    return x * (numerator / (numerator + 2))


@operation("Sign", _NUMBERS, since=9)
def _sign(k: Builder, x: Val) -> Val:
    return k.select(x > 0, 1, k.select(x < 0, -1, x + 0))


@operation("IsInf", _taking("f", BOOL), since=10)
def _is_inf(k: Builder, x: Val, *, detect_negative: int = 1, detect_positive: int = 1) -> Val:
    return x.eq(-math.inf if detect_negative else math.nan) | x.eq(math.inf if detect_positive else math.nan)


@operation("HardSigmoid")
def _hard_sigmoid(k: Builder, x: Val, *, alpha: float = 0.2, beta: float = 0.5) -> Val:
    return k.min(k.max(x * alpha + beta, 0), 1)


@operation("HardSwish")
def _hard_swish(k: Builder, x: Val) -> Val:
    return _hard_sigmoid(k, x, alpha=1 / 6) * x


@operation("Softsign")
def _softsign(k: Builder, x: Val) -> Val:
    return x / (1 + k.intrinsic("fabs", x))


@operation("Swish")
def _swish(k: Builder, x: Val, *, alpha: float = 1.0) -> Val:
    return x * functions.sigmoid(x * alpha)


@operation("Gelu")
def _gelu(k: Builder, x: Val, *, approximate: str = "none") -> Val:
    require(approximate in ("none", "tanh"))
    if approximate == "none":
        return k.fma(functions.erf(x * math.sqrt(0.5)), 0.5, 0.5) * x
    scale = 2 * math.sqrt(2 / math.pi)
    return functions.sigmoid(k.fma(x * x, 0.044715 * scale, scale) * x) * x
