"""Normalizations. The variance is taken in two passes, since the mean square cancels."""

from collections.abc import Sequence
from typing import Any

from graphopt.builder.ops import Ops
from graphopt.builder.skip import require
from graphopt.ir import DType, Value
from graphopt.ops.sizes import product, reshape, sizes
from graphopt.ops.standard.expansions.support import along, cast, dtype_of, in_float, quotient, rank_of, widened


def _standardized(op: Ops, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """The result, the mean and the standard deviation."""
    mean = op.ReduceMean(x, axes=axes)
    centered = op.Sub(x, mean)
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(centered, centered), axes=axes), epsilon))
    return op.Div(centered, deviation), mean, deviation


def _stashed(op: Ops, x: Value, stash_type: int) -> Value:
    return cast(op, x, DType.DOUBLE) if stash_type == DType.DOUBLE else widened(op, x)


def _axes_from(x: Value, axis: int) -> list[int]:
    return list(range(axis, 0 if axis < 0 else rank_of(x)))


def layer_normalization(
    op: Ops, x: Value, scale: Value, bias: Value | None, *, axis: int, epsilon: float, stash_type: int, **_: Any
) -> tuple[Value, Value, Value]:
    y, mean, deviation = _standardized(op, _stashed(op, x, stash_type), _axes_from(x, axis), epsilon)
    y = op.Mul(cast(op, y, dtype_of(scale)), scale)
    statistics = DType(stash_type)
    return (
        y if bias is None else op.Add(y, bias),
        cast(op, mean, statistics),
        cast(op, op.Div(1.0, deviation), statistics),
    )


def rms_normalization(op: Ops, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    x = _stashed(op, x, stash_type)
    root = op.Sqrt(op.Add(op.ReduceMean(op.Mul(x, x), axes=_axes_from(x, axis)), epsilon))
    return op.Mul(cast(op, op.Div(x, root), dtype_of(scale)), scale)


def _scaled(op: Ops, x: Value, scale: Value, bias: Value) -> Value:
    """By channel."""
    scale, bias = (along(op, cast(op, value, x.dtype), min(1, rank_of(x) - 1), rank_of(x)) for value in (scale, bias))
    return op.Add(op.Mul(x, scale), bias)


@in_float
def instance_normalization(op: Ops, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    require(rank_of(x) > 2, "it has no spatial axis")
    return _scaled(op, _standardized(op, x, list(range(2, rank_of(x))), epsilon)[0], scale, bias)


def group_normalization(
    op: Ops, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, version: int, stash_type: int = 1
) -> Value:
    """Before version 21, the scale and the bias are by group."""
    batch, channels, *rest = shape = sizes(op, x)
    members = product(op, [quotient(op, channels, num_groups), *rest])
    grouped = reshape(op, _stashed(op, x, stash_type), [batch, num_groups, members])
    y = _standardized(op, grouped, [2], epsilon)[0]
    y = (
        reshape(op, _scaled(op, y, scale, bias), shape)
        if version < 21
        else _scaled(op, reshape(op, y, shape), scale, bias)
    )
    return cast(op, y, x.dtype)


@in_float
def batch_normalization(
    op: Ops,
    x: Value,
    *parameters: Value,
    epsilon: float,
    wanted: Sequence[bool],
    training_mode: int = 0,
    spatial: int = 1,
    **_: Any,
) -> Value:
    require(not training_mode and not any(wanted[1:]), "it is in training mode")
    require(spatial, "its statistics are by element")
    scale, bias, mean, variance = (cast(op, value, x.dtype) for value in parameters)
    centered = op.Sub(x, along(op, mean, min(1, rank_of(x) - 1), rank_of(x)))
    return _scaled(op, centered, op.Div(scale, op.Sqrt(op.Add(variance, epsilon))), bias)


@in_float
def lp_normalization(op: Ops, x: Value, *, axis: int, p: int) -> Value:
    """A vector of zeros stays one."""
    require(p in (1, 2), "its order is neither 1 nor 2")
    norm = op.node(f"ReduceL{p}", x, axes=[axis]).output
    return op.Div(x, op.Add(norm, op.Cast(op.Equal(norm, 0.0), to=x.dtype)))


@in_float
def mean_variance_normalization(op: Ops, x: Value, *, axes: Sequence[int], epsilon: float = 1e-9) -> Value:
    covered = list(axes) or None
    centered = op.Sub(x, op.ReduceMean(x, axes=covered))
    return op.Div(centered, op.Add(op.Sqrt(op.ReduceMean(op.Mul(centered, centered), axes=covered)), epsilon))
