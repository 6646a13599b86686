"""Reductions, with the reshaping and arithmetic around them."""

import math

from graphopt.ir import DType, Value, dims
from graphopt.ops import Trait
from graphopt.passes.common.axes import reduced_axes, reduced_shape
from graphopt.passes.common.views import reshape
from graphopt.rewrite import Match, Ops, P, known, require, rule

x, number = P.var("x"), P.scalar("number")


def _reduce(op: Ops, kind: str, value: Value, axes: list[int], keepdims: int) -> Value:
    return op.node(kind, value, axes=axes, keepdims=keepdims).output


reduction = P.op(Trait.REDUCTION, x)


@rule(P.op(Trait.RESHAPING, reduction))
def absorb_view_into_keepdims(m: Match, op: Ops) -> Value:
    """Restoring or dropping the reduced axes after a reduction is its `keepdims`."""
    axes, shape = reduced_axes(m[reduction].node), known(m[x].shape, "the shape")
    kept, dropped = (reduced_shape(shape, axes, keepdims=keepdims) for keepdims in (True, False))
    require(m.root.output.shape in (kept, dropped), "it changes other axes")
    return _reduce(op, m[reduction].op, m[x], axes, int(m.root.output.shape == kept))


trivial = P.op({"ReduceMax", "ReduceMin", "ReduceProd"}, x)


@rule(trivial)
def remove_trivial_reduction(m: Match, op: Ops) -> Value:
    """A maximum, minimum or product over axes of size 1 only changes the shape."""
    shape = known(m[x].shape, "the shape")
    require(all(shape[axis] == 1 for axis in reduced_axes(m.root)), "an axis may be longer than 1")
    return reshape(op, m[x], known(m.root.output.shape, "the shape"))


_COMPOSABLE = {"ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean"}
inner = P.op(_COMPOSABLE, x)


@rule(P.op(_COMPOSABLE, inner), exact=False)
def merge_reductions(m: Match, op: Ops) -> Value:
    """Two reductions of one kind are one over both sets of axes."""
    keepdims, shape = m.root.get("keepdims"), known(m[x].shape, "the shape")
    require(m.root.op == m[inner].op and keepdims == m[inner].get("keepdims"), "they differ in kind or keepdims")
    extreme = m.root.op in ("ReduceMax", "ReduceMin")
    require(extreme or m[x].dtype.is_float, "each integer mean truncates, and runtimes saturate each integer sum")
    first = reduced_axes(m[inner].node)
    remaining = [axis for axis in range(len(shape)) if keepdims or axis not in first]
    axes = sorted({*first, *(remaining[axis] for axis in reduced_axes(m.root))})
    require(m.root.op == "ReduceSum" or all(dims.lower_bound(shape[axis]) > 0 for axis in axes), "it may be empty")
    return _reduce(op, m.root.op, m[x], axes, keepdims)


total = P.ReduceSum(x)


@rule(P.Div(total, number) | P.Mul(total, number), exact=False)
def sum_to_mean(m: Match, op: Ops) -> Value:
    """A sum divided by the number of its terms is a mean."""
    require(m[x].dtype in (DType.FLOAT, DType.DOUBLE), "it is not a wide float")
    axes = reduced_axes(m[total].node)
    count = dims.product(known(m[x].shape, "the shape")[axis] for axis in axes)
    require(isinstance(count, int) and count > 0, "the number of terms is not known")
    assert isinstance(count, int)
    wanted = count if m.root.op == "Div" else 1 / count
    tolerance = 1e-7 if m[x].dtype is DType.FLOAT else 1e-15
    require(math.isclose(m.number(number), wanted, rel_tol=tolerance), "it is divided by another number")
    return _reduce(op, "ReduceMean", m[x], axes, m[total].keepdims)


squares, magnitudes = x * x | x**2, P.Abs(x)
summed = P.ReduceSum(squares | magnitudes)


@rule(summed, exact=False)
def fuse_norm_sum(m: Match, op: Ops) -> Value:
    """A sum of squares over the last axes is ReduceSumSquare, and one of magnitudes is ReduceL1."""
    require(m[x].dtype in (DType.FLOAT, DType.DOUBLE), "it is not a wide float")
    axes = reduced_axes(m.root)
    # Over other axes, runtimes have a fast path for ReduceSum alone.
    require(axes[0] + len(axes) == m[x].rank, "the axes are not the last ones")
    return _reduce(op, "ReduceSumSquare" if squares in m else "ReduceL1", m[x], axes, m[summed].keepdims)


sum_of_squares = P.ReduceSumSquare(x)


@rule(P.Sqrt(sum_of_squares), exact=False)
def fuse_l2_norm(m: Match, op: Ops) -> Value:
    """The root of ReduceSumSquare is ReduceL2."""
    require(m[x].dtype in (DType.FLOAT, DType.DOUBLE), "the sum of narrow floats may overflow alone")
    node = m[sum_of_squares].node
    return _reduce(op, "ReduceL2", m[x], reduced_axes(node), node.get("keepdims"))


RULES = [
    absorb_view_into_keepdims,
    remove_trivial_reduction,
    merge_reductions,
    sum_to_mean,
    fuse_norm_sum,
    fuse_l2_norm,
]
