"""A product with a one-hot matrix picks rows."""

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.passes.common.views import reshape
from graphopt.rewrite import Match, Ops, P, known, require, rule

index, classes, table = P.var("index"), P.const("classes"), P.const("table")
depth, levels = P.const("depth"), P.const("levels")


def _rows(m: Match) -> Array:
    rows = m.array(table)
    require(rows.ndim == 2 and rows.size and m[table].dtype.is_float, "the table is not a float matrix")
    require(np.isfinite(rows).all(), "zero times infinity is NaN")
    require(m[index].dtype in (DType.INT32, DType.INT64), "the indices are not int32 or int64")
    return np.asarray(rows + rows.dtype.type(0))  # as in a sum, -0 becomes 0


@rule(P.Cast(P.Equal(index, classes)) @ table, exact=False)
def compared_one_hot_to_gather(m: Match, op: Ops) -> Value:
    """`(index == range(n)) @ table` is a Gather. An index out of range picks a row of zeros, as before."""
    rows, numbers, shape = _rows(m), m.array(classes), known(m[index].shape, "the shape")
    require(shape[-1:] == (1,) and numbers.shape[-1:] == rows.shape[:1], "the classes are not along the last axis")
    require(np.all(numbers == np.arange(len(rows))), "the classes are not 0, 1, 2 and so on")
    # Both -1 and n reach the added row.
    clamped = op.Clip(reshape(op, m[index], shape[:-1]), min=-1, max=len(rows))
    return op.Gather(np.concatenate([rows, np.zeros_like(rows[:1])]), clamped, axis=0)


one_hot = P.OneHot(index, depth, levels)


@rule((one_hot | P.Cast(one_hot)) @ table, exact=False, opset=11)
def one_hot_to_gather(m: Match, op: Ops) -> Value:
    """`OneHot(index) @ table` is a Gather. An index out of range picks a row of zeros, as before."""
    rows = _rows(m)
    require(m[one_hot].axis in (-1, m[index].rank), "the classes are not along the last axis")
    require(m.array(levels).tolist() == [0, 1] and int(m.number(depth)) == len(rows), "it is not 0 and 1 by rows")
    # OneHot counts negative indices from the end, so those get a copy of the table, beyond the row of zeros.
    clamped = op.Clip(m[index], min=-len(rows) - 1, max=len(rows))
    return op.Gather(np.concatenate([rows, np.zeros_like(rows[:1]), rows]), clamped, axis=0)


RULES = [compared_one_hot_to_gather, one_hot_to_gather]
