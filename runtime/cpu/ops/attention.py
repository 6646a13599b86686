"""The planners of attention: of the operator, and of the group that lowering finds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import DType
from graphopt.runtime.cpu.codegen import BOOL, I32, I64
from graphopt.runtime.cpu.ops.blocked_attention import attend
from graphopt.runtime.cpu.ops.copy import joined, reshaped
from graphopt.runtime.cpu.ops.formula import Source, apply
from graphopt.runtime.cpu.ops.groups import DOMAIN, Link
from graphopt.runtime.cpu.ops.ranges import counted
from graphopt.runtime.cpu.ops.views import expand, resolved_shape, unsqueeze
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, View, broadcast_shapes, require
from graphopt.runtime.strides import Ints

planner = Planners()


class _Repeated(NamedTuple):
    """Keys or values whose heads the model copies for each group of queries. The copy is not made."""

    view: View
    """(batch, heads, copies, rows, columns)."""

    @property
    def shape(self) -> Ints:
        batch, heads, copies, *matrix = self.view.shape
        return batch, heads * copies, *matrix


@planner(f"{DOMAIN}::Attend", since=0)
def attend_group(tape: Tape, *inputs: View, links: Sequence[Link]) -> View:
    """The links are: those that repeat heads, MatMul, element-wise ones, Softmax, maybe IsNaN and Where, MatMul."""
    ops = [link.node.op for link in links]
    product, softmax = ops.index("MatMul"), ops.index("Softmax")
    values: list[Any] = list(inputs)
    for link in links[:product]:
        values.append(_rearranged(tape, link, *link.operands(values)))
    q, columns = links[product].operands(values)
    v = links[-1].operands(values + [None] * len(links))[1]
    require(min(len(x.shape) for x in (q, columns, v)) >= 2)
    rank = max(q.rank, len(columns.shape))
    require(links[softmax].node.get("axis") in (-1, rank - 1))
    heads = broadcast_shapes(q.shape[:-2], columns.shape[:-2], v.shape[:-2])
    batch = next((x.view.shape[:3] for x in (columns, v) if isinstance(x, _Repeated) and x.shape[:2] == heads), heads)

    def batched(x: View | _Repeated) -> View:
        if isinstance(x, _Repeated) and x.view.shape[:3] == batch:
            return x.view
        x = reshaped(tape, x.view, x.shape) if isinstance(x, _Repeated) else x
        return reshaped(tape, x.broadcast((*heads, *x.shape[-2:])), (*batch, *x.shape[-2:]))

    def scores(products: View) -> Source:
        terms: list[Any] = [*values, products]
        for link in links[product + 1 : softmax]:
            assert link.expansion is not None
            terms.append(link.expansion(tape, *link.operands(terms)))
        last: Source = terms[-1]
        return last

    q, k, v = map(batched, (q, _swapped(columns), v))
    return attend(tape, q, k, v, heads, scores, blind_is_zero="IsNaN" in ops[softmax:])


def _rearranged(tape: Tape, link: Link, x: View, *parameters: View) -> View | _Repeated:
    node = link.node
    if node.op == "Transpose":
        return _swapped(x)
    if node.op == "Expand":
        return expand(tape, x, *parameters)
    if node.op == "Unsqueeze":
        return unsqueeze(tape, x, *parameters, axes=node.get("axes", ()))
    shape = resolved_shape(x, tape.sizes(parameters[0] if parameters else node.get("shape")), node.get("allowzero", 0))
    return _Repeated(x) if x.rank == 5 and _Repeated(x).shape == shape else reshaped(tape, x, shape)


def _swapped(x: View | _Repeated) -> View | _Repeated:
    view = x.view if isinstance(x, _Repeated) else x
    view = view.transposed([*range(view.rank - 2), view.rank - 1, view.rank - 2])
    return _Repeated(view) if isinstance(x, _Repeated) else view


def split_heads(tape: Tape, x: View, heads: int | None) -> View:
    if x.rank != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise Decline
    return reshaped(tape, x, (*x.shape[:2], heads, x.shape[2] // heads)).transposed((0, 2, 1, 3))


def merge_heads(tape: Tape, x: View) -> View:
    batch, heads, length, size = x.shape
    return reshaped(tape, x.transposed((0, 2, 1, 3)), (batch, length, heads * size))


@planner("Attention", since=23)
def attention(
    tape: Tape,
    q: View,
    k: View,
    v: View,
    mask: View | None = None,
    past_key: View | None = None,
    past_value: View | None = None,
    key_counts: View | None = None,
    *,
    is_causal: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    wanted: tuple[bool, ...],
) -> tuple[View, View, View]:
    require(not any(wanted[3:]) and softmax_precision != DType.DOUBLE and (past_key is None) == (past_value is None))
    if is_packed := q.rank == 3:
        q, k, v = (split_heads(tape, *pair) for pair in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)))
    require(q.rank == k.rank == v.rank == 4 and k.shape[:3] == v.shape[:3] and k.shape[1])
    batch, heads, queries, size = q.shape
    require(heads % k.shape[1] == 0 and k.shape[0] == batch)
    cached = 0
    if past_key is not None and past_value is not None:
        require(key_counts is None)
        k, v = joined(tape, (past_key, k), 2, output=1), joined(tape, (past_value, v), 2, output=2)
        cached = past_key.shape[2]
    window = left_window_size, 0 if is_causal else right_window_size
    bias = _bias(tape, (batch, heads, queries, k.shape[2]), mask, key_counts, cached, window)

    def scores(products: View) -> Source:
        term = apply("Mul", products, 1 / math.sqrt(max(size, 1)) if scale is None else scale)
        if softcap > 0:
            term = apply("Mul", apply("Tanh", apply("Div", term, softcap)), softcap)
        if bias is None:
            return term
        # Only the bias may hide a key. A score that could reach infinity with it becomes NaN, and so goes to NumPy.
        return apply("Add", apply("Add", term, bias), apply("Mul", apply("Mul", term, 2.0**30), 0))

    groups = batch, k.shape[1], heads // k.shape[1]
    keys, values = (x.restrided((*groups, *x.shape[2:]), (*x.strides[:2], 0, *x.strides[2:])) for x in (k, v))
    q = reshaped(tape, q, (*groups, queries, size))
    y = attend(tape, q, keys, values, (batch, heads), scores, blind_is_zero=bias is not None)
    return merge_heads(tape, y) if is_packed else y, k, v


def _bias(
    tape: Tape, shape: Ints, mask: View | None, key_counts: View | None, cached: int, window: tuple[int, int]
) -> Source | None:
    """What is added to the scores. Its operands are broadcast in full, so that no part of it is stored."""
    batch, _, queries, keys = shape
    bias: Source | None = None
    if mask is not None:
        require(not mask.rank or mask.shape[-1] == keys)
        bias = apply("Where", mask, 0, -math.inf) if mask.dtype == BOOL else mask
    hidden = []
    if key_counts is None and max(window) < 0:
        return bias
    require(keys + queries < 1 << 30)
    dtype = I32 if key_counts is None else I64
    key = counted(tape, 0, keys, dtype).broadcast(shape)
    numbers = counted(tape, cached if key_counts is None else -queries, queries, dtype)
    query: Source = numbers.restrided((queries, 1), (1, 0))
    if key_counts is not None:
        require(key_counts.dtype == I64 and key_counts.size == batch)
        counts = reshaped(tape, key_counts, (batch, 1, 1, 1))
        query = apply("Add", query, counts)
        hidden.append(apply("GreaterOrEqual", key, counts))
    for reach, op, sign in zip(window, ("Less", "Greater"), (-1, 1), strict=True):
        if reach >= 0:
            limit = View.of(np.array(sign * min(reach, 1 << 30), query.dtype))
            hidden.append(apply(op, key, apply("Add", query, limit) if reach else query))
    for condition in hidden:
        bias = apply("Where", condition, -math.inf, 0 if bias is None else bias)
    return bias
