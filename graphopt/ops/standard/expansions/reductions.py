"""Composite reductions, global pooling and the softmaxes."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known, require
from graphopt.ir import DType, Value
from graphopt.ops.sizes import product, size
from graphopt.ops.standard.expansions.support import cast, in_float, rank_of, widened


class _Reduce(Protocol):
    def __call__(self, name: str, x: Value, keepdims: int = ...) -> Value: ...


def _reduction(formula: Callable[[Ops, Value, _Reduce], Value]) -> Callable[..., Value]:
    """Gives the formula a function that applies another reduction to the node's axes."""

    @in_float
    def expansion(
        op: Ops, x: Value, axes: Value | Sequence[int] | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Value:
        listed = axes.ints if isinstance(axes, Value) else axes or ()

        def reduce(name: str, x: Value, keepdims: int = keepdims) -> Value:
            if listed is None:
                return op.node(name, x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes).output
            if not listed and noop_with_empty_axes:
                return x
            return op.node(name, x, axes=list(listed) or None, keepdims=keepdims).output

        return formula(op, x, reduce)

    return expansion


@_reduction
def reduce_l1(op: Ops, x: Value, reduce: _Reduce) -> Value:
    return reduce("ReduceSum", op.Abs(x))


@_reduction
def reduce_sum_square(op: Ops, x: Value, reduce: _Reduce) -> Value:
    return reduce("ReduceSum", op.Mul(x, x))


@_reduction
def reduce_l2(op: Ops, x: Value, reduce: _Reduce) -> Value:
    return op.Sqrt(reduce("ReduceSum", op.Mul(x, x)))


@_reduction
def reduce_log_sum(op: Ops, x: Value, reduce: _Reduce) -> Value:
    return op.Log(reduce("ReduceSum", x))


@_reduction
def reduce_log_sum_exp(op: Ops, x: Value, reduce: _Reduce) -> Value:
    """The maximum is made finite, since infinity less itself is NaN."""
    require(x.dtype.is_float, "it sums integers")
    largest = x.dtype.largest
    kept, result = (op.Clip(peak, -largest, largest) for peak in (reduce("ReduceMax", x, 1), reduce("ReduceMax", x)))
    return op.Add(op.Log(reduce("ReduceSum", op.Exp(op.Sub(x, kept)))), result)


@_reduction
def reduce_min(op: Ops, x: Value, reduce: _Reduce) -> Value:
    if x.dtype is DType.BOOL:
        return op.Not(reduce("ReduceMax", op.Not(x)))
    require(x.dtype.is_float, "the lowest integer cannot be negated")
    return op.Neg(reduce("ReduceMax", op.Neg(x)))


@_reduction
def reduce_max(op: Ops, x: Value, reduce: _Reduce) -> Value:
    if x.dtype is DType.BOOL:
        return op.Greater(reduce("ReduceSum", op.Cast(x, to=DType.FLOAT)), 0.0)
    require(x.dtype.is_float, "the lowest integer cannot be negated")
    return op.Neg(reduce("ReduceMin", op.Neg(x)))


@in_float
def reduce_mean(
    op: Ops, x: Value, axes: Value | Sequence[int] | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Value:
    listed = known(axes.ints, "the axes") if isinstance(axes, Value) else axes or ()
    if not listed and noop_with_empty_axes:
        return x
    require(x.dtype.is_float, "it averages integers")
    covered = sorted({axis % rank_of(x) for axis in listed} or range(rank_of(x)))
    total = op.ReduceSum(x, axes=covered or None, keepdims=keepdims)
    count = product(op, (size(op, x, axis) for axis in covered))
    if isinstance(count, int):
        return op.Div(total, max(count, 1))
    return op.Div(total, op.Max(op.Cast(op.Squeeze(count, axes=[0]), to=x.dtype), 1.0))


def _global_pool(name: str, op: Ops, x: Value) -> Value:
    require(rank_of(x) > 2, "it has no spatial axis")
    return op.node(name, x, axes=list(range(2, rank_of(x)))).output


global_average_pool = functools.partial(_global_pool, "ReduceMean")
global_max_pool = functools.partial(_global_pool, "ReduceMax")


def _shifted(op: Ops, x: Value, axis: int, version: int) -> tuple[Value, list[int]]:
    """The input less its maximum, and the axes: before version 13, `axis` and all later ones."""
    axes = [axis] if version >= 13 or axis == -1 else list(range(rank_of(x)))[axis:]
    x = widened(op, x)
    return op.Sub(x, op.ReduceMax(x, axes=axes)), axes


def softmax(op: Ops, x: Value, *, axis: int, version: int) -> Value:
    shifted, axes = _shifted(op, x, axis, version)
    powers = op.Exp(shifted)
    return cast(op, op.Div(powers, op.ReduceSum(powers, axes=axes)), x.dtype)


def log_softmax(op: Ops, x: Value, *, axis: int, version: int) -> Value:
    shifted, axes = _shifted(op, x, axis, version)
    return cast(op, op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), axes=axes))), x.dtype)
