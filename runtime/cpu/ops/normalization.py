"""The normalizations, for float32. As in their NumPy kernels, the variance is taken after centring."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphopt.ir import DType
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.ops.copy import reshaped
from graphopt.runtime.cpu.ops.formula import Source, Term, apply, reduced
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require

planner = Planners()
composite = Planners()


def _centred(x: Source, axes: Sequence[int]) -> Term:
    return apply("Sub", x, reduced("mean", x, axes))


def _deviation(x: Source, axes: Sequence[int], epsilon: float) -> Term:
    return apply("Sqrt", apply("Add", reduced("mean", apply("Mul", x, x), axes), epsilon))


def _affine(x: Source, scale: Source, bias: View | None = None) -> Term:
    y = apply("Mul", x, scale)
    y = y if bias is None else apply("Add", y, bias)
    require(y.shape == x.shape)
    return y


@composite("LayerNormalization")
def layer_normalization(
    tape: Tape, x: Source, scale: View, bias: View | None = None, *, axis: int, epsilon: float, stash_type: int
) -> Term:
    require(stash_type != DType.DOUBLE and x.dtype == scale.dtype)
    axes = range(normalize_axis(axis, x.rank), x.rank)
    x = _centred(x, axes)
    return _affine(apply("Mul", x, apply("Reciprocal", _deviation(x, axes, epsilon))), scale, bias)


@composite("RMSNormalization", since=23)
def rms_normalization(tape: Tape, x: Source, scale: View, *, axis: int, epsilon: float, stash_type: int) -> Term:
    require(stash_type != DType.DOUBLE)
    return _affine(apply("Div", x, _deviation(x, range(normalize_axis(axis, x.rank), x.rank), epsilon)), scale)


@composite("InstanceNormalization")
def instance_normalization(tape: Tape, x: Source, scale: View, bias: View, *, epsilon: float = 1e-5) -> Term:
    x = _centred(x, axes := range(2, x.rank))
    return _affine(x, apply("Div", scale.along(1, x.shape), _deviation(x, axes, epsilon)), bias.along(1, x.shape))


@composite("BatchNormalization", since=7)
def batch_normalization(
    tape: Tape,
    x: Source,
    scale: View,
    bias: View,
    mean: View,
    variance: View,
    *,
    epsilon: float,
    training_mode: int = 0,
) -> Term:
    require(not training_mode)
    scale, bias, mean, variance = (parameter.along(1, x.shape) for parameter in (scale, bias, mean, variance))
    return _affine(apply("Sub", x, mean), apply("Div", scale, apply("Sqrt", apply("Add", variance, epsilon))), bias)


@composite("LpNormalization")
def lp_normalization(tape: Tape, x: Source, *, axis: int = -1, p: int = 2) -> Term:
    require(p in (1, 2))
    total = reduced("sum", apply("Abs", x) if p == 1 else apply("Mul", x, x), [normalize_axis(axis, x.rank)])
    norm = total if p == 1 else apply("Sqrt", total)
    return apply("Where", apply("Equal", norm, 0), 0, apply("Div", x, norm))


@planner("GroupNormalization", since=18)
def group_normalization(
    tape: Tape,
    x: View,
    scale: View,
    bias: View,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = DType.FLOAT,
    opset: int,
) -> View:
    require(x.rank > 1 and num_groups > 0 and x.shape[1] % num_groups == 0 and stash_type != DType.DOUBLE)
    members = x.shape[1] // num_groups
    parameters = num_groups, members if opset >= 21 else 1, 1
    require(scale.shape == bias.shape == (math.prod(parameters),))
    groups = _centred(reshaped(tape, x, (x.shape[0], num_groups, members, math.prod(x.shape[2:]))), (2, 3))
    factor = apply("Div", reshaped(tape, scale, parameters), _deviation(groups, (2, 3), epsilon))
    return reshaped(tape, compute(tape, _affine(groups, factor, reshaped(tape, bias, parameters))), x.shape)
