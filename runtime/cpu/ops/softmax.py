"""Softmax and LogSoftmax, for float32."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import F32, Builder, Pointer, Val, Vals, functions, native
from graphopt.runtime.cpu.ops.copy import duplicate, reshaped
from graphopt.runtime.cpu.ops.strided_loops import count_of, positions
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import coalesce

planner = Planners()

_PIECE = 4096
"""A long row is summed in pieces, for accuracy."""


@planner("Softmax", "LogSoftmax", since=13)
def softmax(tape: Tape, x: View, *, axis: int = -1) -> View:
    axis = normalize_axis(axis, x.rank)
    require(x.dtype == F32)
    order = [*(other for other in x.order if other != axis), axis]
    result, width = tape.empty(x.shape, F32, order), x.shape[axis]
    if not x.size:
        return result
    if x.strides[axis] != 1 and width > 1:
        x = duplicate(tape, x, order)
    rows = x.transposed(order)
    shape, (strides,) = coalesce(rows.shape[:-1], rows.strides[:-1], rank=2)
    call = _softmax(x, result, shape, strides, width, is_log=tape.node is not None and tape.node.op == "LogSoftmax")
    tape.launch(call, tape.tasks(x.size // width, 60 * (x.size // width) + 2 * x.size))
    return result


@planner("Softmax", "LogSoftmax")
def flattened_softmax(tape: Tape, x: View, *, axis: int = 1) -> View:
    axis = normalize_axis(axis, x.rank)
    return reshaped(tape, softmax(tape, reshaped(tape, x, (*x.shape[:axis], math.prod(x.shape[axis:])))), x.shape)


def row_peak(k: Builder, row: Pointer, width: Val) -> Val:
    """The largest element that is not NaN."""
    peak = k.var(k.constant(-math.inf, F32, k.lanes))
    for column, count in k.vectors(0, width):
        peak.value = k.max(peak.value, (row + column).load(k.lanes, count, -math.inf))
    return k.reduce(peak.value, k.max)


def row_total(k: Builder, width: Val, term: Callable[[Val, Val | None], Val]) -> Val:
    """The sum of the vectors that `term(column, count)` gives."""
    zero = k.constant(0, F32, k.lanes)
    total = k.var(zero)
    for start in k.range(0, width, _PIECE):
        piece = k.var(zero)
        for column, count in k.vectors(start, k.min(start + _PIECE, width)):
            value = term(column, count)
            piece.value += value if count is None else k.select(k.mask(count, k.lanes), value, 0)
        total.value += piece.value
    return k.reduce(total.value, Val.__add__)


@native
def _softmax(k: Builder, x: Pointer, y: Pointer, shape: Vals, strides: Vals, width: Val, *, is_log: bool) -> None:
    for row, (offset,) in positions(k, *k.share(count_of(k, shape)), shape, [strides]):
        (_log_softmax_row if is_log else _softmax_row)(k, x + offset, y + row * width, width)


def _softmax_row(k: Builder, source: Pointer, target: Pointer, width: Val) -> None:
    peak = row_peak(k, source, width)

    def power(column: Val, count: Val | None) -> Val:
        value = functions.exp((source + column).load(k.lanes, count) - peak)
        (target + column).store(value, count)
        return value

    total = row_total(k, width, power)
    for column, count in k.vectors(0, width):
        (target + column).store((target + column).load(k.lanes, count) / total, count)


def _log_softmax_row(k: Builder, source: Pointer, target: Pointer, width: Val) -> None:
    """The peaks' own terms are counted apart: added to the small ones, they would swallow them."""
    peak = row_peak(k, source, width)

    def below(column: Val, count: Val | None) -> Val:
        return (source + column).load(k.lanes, count) - peak

    ties = row_total(k, width, lambda *at: below(*at).eq(0).to(F32))
    rest = row_total(k, width, lambda *at: k.select((x := below(*at)).eq(0), 0, functions.exp(x)))
    logarithm = functions.log1p((rest + (ties - 1)).splat(k.lanes))
    for column, count in k.vectors(0, width):
        (target + column).store(below(column, count) - logarithm, count)
