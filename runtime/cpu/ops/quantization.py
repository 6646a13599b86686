"""Between float32 and 8-bit integers, with one scale for the tensor or one for each position along an axis."""

from __future__ import annotations

import numpy as np

from graphopt.ir import DType
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import F32, I8, I32, U8
from graphopt.runtime.cpu.ops.formula import Source, Term, apply
from graphopt.runtime.cpu.ops.operations import cast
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
    if zero_point is not None:
        require(zero_point.dtype == x.dtype)
        x = apply("Sub", Term.of(cast(I32), x), Term.of(cast(I32), _spread(zero_point, x, axis)))
    return apply("Mul", Term.of(cast(F32), x), _spread(scale, x, axis))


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
    steps = apply("Round", apply("Div", x, _spread(scale, x, axis)))
    if zero_point is not None:
        steps = apply("Add", steps, Term.of(cast(F32), _spread(zero_point, x, axis)))
    limits = np.iinfo(to)
    bounded = apply("Clip", steps, limits.min, limits.max)
    return Term.of(cast(to), apply("Where", apply("Equal", steps, steps), bounded, 0))
