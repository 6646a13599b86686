"""Between float32 and 8-bit integers, with one scale for the tensor or one for each position along an axis."""

from __future__ import annotations

import numpy as np

from graphopt.ir import DType
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import F32, I8, I32, U8, Builder, Val
from graphopt.runtime.cpu.codegen.functions import ROUNDER
from graphopt.runtime.cpu.ops.formula import Source, Term, apply
from graphopt.runtime.cpu.ops.operations import Operation, cast
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require

composite = Planners()


def _spread(parameter: View, x: Source, axis: int) -> View:
    if parameter.size == 1:
        return parameter.restrided((), ())
    return parameter.along(normalize_axis(0 if x.rank == 1 else axis, x.rank), x.shape)


@composite("DequantizeLinear", since=10)
def dequantize_linear(
    tape: Tape,
    x: Source,
    scale: View,
    zero_point: View | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Term:
    require(x.dtype in (U8, I8, I32) and not block_size and output_dtype in (0, DType.FLOAT))
    require(zero_point is None or zero_point.dtype == x.dtype)
    zero = View.of(np.zeros((), x.dtype)) if zero_point is None else _spread(zero_point, x, axis)
    if (steps := _steps_behind(x, zero)) is not None:
        centred = Term.of(_WHOLE, steps)
    elif _is_known_as(zero, 0):
        centred = Term.of(cast(F32), x)
    else:
        centred = Term.of(_CENTRE, x, zero)
    return apply("Mul", centred, _spread(scale, x, axis))


@composite("QuantizeLinear", since=10)
def quantize_linear(
    tape: Tape,
    x: Source,
    scale: View,
    zero_point: View | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Term:
    to = DType(output_dtype or DType.UINT8).numpy if zero_point is None else zero_point.dtype
    require(to in (U8, I8) and not block_size and output_dtype in (0, DType.of(to)) and precision in (0, DType.FLOAT))
    require(x.dtype == scale.dtype == F32)
    zero = View.of(np.zeros((), to)) if zero_point is None else _spread(zero_point, x, axis)
    steps = x if _is_known_as(scale, 1) else apply("Div", x, _spread(scale, x, axis))
    return Term.of(_ENCODE, Term.of(_SATURATE, steps, zero), zero)


def _is_known_as(parameter: View, number: int) -> bool:
    return parameter.is_known and parameter.size == 1 and parameter.numpy().item() == number


def _steps_behind(codes: Source, zero: View) -> Source | None:
    """Where codes are made with this zero point in the same expression, they need not be made at all."""
    if not (isinstance(codes, Term) and codes.operation is _ENCODE and zero.is_known and zero.size == 1):
        return None
    steps, own = codes.arguments
    return steps if isinstance(own, View) and _is_known_as(own, zero.numpy().item()) else None


def saturate(k: Builder, steps: Val, zero: Val) -> Val:
    """Bound steps to those that the zero point's type can hold. NaN is to become the code 0, as with NumPy."""
    limits, shift = np.iinfo(zero.dtype), zero.to(I32).to(F32)
    if zero.dtype == I8:
        steps = k.select(steps.ne(steps), -shift, steps)
    return k.min(k.max(limits.min - shift, steps), limits.max - shift)


def encode(k: Builder, steps: Val, zero: Val) -> Val:
    """Round bounded steps, and add the zero point."""
    return (steps + ROUNDER).bits_as(I32).to(zero.dtype) + zero


_SATURATE = Operation("Saturate", saturate, lambda types: F32)
_ENCODE = Operation("Encode", encode, lambda types: types[1])
_CENTRE = Operation("Centre", lambda k, codes, zero: (codes.to(I32) - zero.to(I32)).to(F32), lambda types: F32)
_WHOLE = Operation("Whole", lambda k, steps: (steps + ROUNDER) - ROUNDER, lambda types: F32)
