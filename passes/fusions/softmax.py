"""Softmax and LogSoftmax from their stable definitions.

Without the subtraction of the maximum, and as Log(Softmax(x)), the formulas overflow where the operators do not.
"""

import math

from graphopt.ir import Value
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import before_views
from graphopt.passes.fusions.scalar_arithmetic import with_scalar
from graphopt.passes.fusions.statistics import Reduced, reduction
from graphopt.rewrite import Match, Ops, P, known, require, rule

x, top, total = P.var("x"), P.var("top"), P.var("total")
shifted = (x - top).shared()
powers = P.Exp(shifted).shared()


def _axis(m: Match, op: Ops, summed: Reduced) -> int:
    maximum = m[top]
    if (floor := with_scalar(before_views(maximum), "Max")) and floor[1] == -math.inf:
        maximum = floor[0]
    rows = reduction(maximum, "ReduceMax")
    require(rows == Reduced(m[x], summed.axes), "the maximum is that of another value, or over other axes")
    rows.require_aligned(m[top])
    rows.require_aligned(m[total])
    if op.opset < 13:
        require(rows.is_trailing, "before opset 13 the operator covers all trailing axes")
    else:
        require(len(rows.axes) == 1, "the operator covers one axis")
    return rows.axes[0]


@rule(powers / total, exact=False)
def fuse_softmax(m: Match, op: Ops) -> Value:
    """`Exp(x - max(x))` over its own sum is Softmax."""
    summed = reduction(m[total], "ReduceSum")
    require(summed.data is m.value(powers), "the sum is that of another value")
    return op.Softmax(m[x], axis=_axis(m, op, summed))


@rule(shifted - total, exact=False)
def fuse_log_softmax(m: Match, op: Ops) -> Value:
    """`s - Log(sum(Exp(s)))`, where `s` is `x - max(x)`, is LogSoftmax."""
    logarithm = known(made_by(before_views(m[total]), "Log"), "a logarithm")
    summed = reduction(logarithm.operands[0], "ReduceSum")
    exponential = made_by(summed.data, "Exp")
    require(exponential and exponential.operands[0] is m.value(shifted), "the sum is that of another value")
    return op.LogSoftmax(m[x], axis=_axis(m, op, summed))


RULES = [fuse_softmax, fuse_log_softmax]
