"""Attention from `Softmax(Q @ K' * scale + mask) @ V`. `attention_inputs` then fuses what surrounds it."""

from __future__ import annotations

import functools
from typing import NamedTuple

from graphopt.ir import Dim, DType, Value
from graphopt.passes.common.axes import padded
from graphopt.passes.common.constants import filling
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import before_views, reshape
from graphopt.passes.fusions import masks
from graphopt.passes.fusions.assumptions import PROOF, SizeAssumptions, assuming_rule
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type, scaled, size_of
from graphopt.rewrite import Match, Ops, P, Skip, known, require

SWAP_HEADS = (0, 2, 1, 3)
"""Between (batch, position, head, feature) and (batch, head, position, feature)."""

POSITIONS_FIRST = (2, 0, 1, 3)
"""From (batch, head, position, feature) to (position, batch, head, feature)."""

_DEPTH = 6
_ORDINARY_SCALES, _ORDINARY_HALF_SCALES = (2.0**-24, 2.0**16), (2.0**-14, 2.0**9)


class Scores(NamedTuple):
    """`softcap * tanh(queries @ columns * scale / softcap)`, or without the cap, plus the terms."""

    queries: Value
    columns: Value
    scale: float = 1.0
    softcap: float | None = None
    terms: tuple[Value, ...] = ()


def unscaled(value: Value) -> tuple[Value, float]:
    """The value before a positive scalar factor that only attention reads it with, and that factor."""
    product = scaled(value)
    smallest, largest = _ORDINARY_HALF_SCALES if value.dtype is DType.FLOAT16 else _ORDINARY_SCALES
    if product and value.sole_user is not None and smallest <= product[1] <= largest:
        return product
    return value, 1.0


def read_scores(value: Value, op: Ops, trust: SizeAssumptions, depth: int = _DEPTH) -> Scores:
    node = value.producer
    if node is None or not depth or value.sole_user is None or node.graph is not op.graph:
        raise Skip("the scores are not computed for this Softmax alone")
    if node.op == "MatMul":
        (queries, first), (columns, second) = map(unscaled, node.operands)
        return Scores(queries, columns, first * second)
    source, factor = unscaled(value)
    if source is not value:
        cap = made_by(source, "Tanh") if source.sole_user else None
        inner = read_scores(cap.operands[0] if cap else source, op, trust, depth - 1)
        require(not inner.terms and inner.softcap is None, "the scale applies to the mask or the cap too")
        return inner._replace(scale=inner.scale * factor, softcap=factor if cap else None)
    if node.op == "Add":
        left, right = node.operands
        try:
            inner, term = read_scores(left, op, trust, depth - 1), right
        except Skip:
            inner, term = read_scores(right, op, trust, depth - 1), left
        return inner._replace(terms=(*inner.terms, term))
    require(node.op == "Where", f"the scores come from {node.op}")
    require(trust.regular, "Where hides a score that is not finite, and a mask does not")
    condition, *cases = node.operands
    hidden = [(filling(case) or 0) <= masks.HIDING for case in cases]
    require(hidden[0] != hidden[1], "Where does not fill with a number that hides a key")
    inner = read_scores(cases[hidden[0]], op, trust, depth - 1)
    require(not inner.terms, "Where overrides an earlier mask")
    zero = op.constant(0, value.dtype)
    return inner._replace(terms=(op.Where(condition, *(c if h else zero for c, h in zip(cases, hidden, strict=True))),))


def untransposed(op: Ops, columns: Value, queries: Value) -> Value:
    """The transpose of the last two axes, undoing the one that the graph has."""
    shape = known(columns.shape, "the shape")
    source, order = columns, list(range(len(shape)))
    if node := made_by(columns, "Transpose"):
        source, order = node.operands[0], list(node.get("perm", order[::-1]))
    elif (view := made_by(columns, "Reshape")) and (node := made_by(view.operands[0], "Transpose")):
        # PyTorch transposes with the batch and the heads merged.
        rows, wanted = before_views(node.operands[0]), (*shape[:-2], shape[-1], shape[-2])
        if node.get("perm") == (0, 2, 1) and known(node.output.shape, "the shape")[1:] == shape[-2:]:
            if rows.shape == wanted:
                return rows
            heads, features = wanted[1], wanted[-1]
            same_batch = len(shape) == 4 and wanted[0] == known(queries.shape, "the shape")[0]
            if same_batch and isinstance(heads, int) and isinstance(features, int):
                return op.Reshape(rows, op.Concat(size_of(op, queries, 0), [heads, -1, features], axis=0))
    order[-2:] = order[-1], order[-2]
    return source if order == sorted(order) else op.Transpose(source, perm=order)


def by_head(value: Value) -> tuple[Dim, ...]:
    """Batch, heads, positions and features. With three axes, the heads are part of the batch."""
    shape = known(value.shape, "the shape")
    return shape if len(shape) == 4 else (shape[0], 1, *shape[1:])


def _check_sizes(queries: Value, keys: Value, values: Value, trust: SizeAssumptions) -> None:
    require(queries.rank in (3, 4) and queries.rank == keys.rank == values.rank, "the ranks are not all 3 or all 4")
    q, k, v = map(by_head, (queries, keys, values))
    require(trust.same(q[0], k[0]) and trust.same(q[0], v[0]), "the batch may be broadcast")
    require(trust.same(k[1], v[1]) and (k[1] == 1 or trust.same(q[1], k[1])), "the heads may be broadcast")
    trust.require_filled(*q, *k, *v)


def _full_mask(op: Ops, mask: Value, queries: Value, keys: Value, trust: SizeAssumptions) -> Value:
    """onnxruntime broadcasts a mask over the batch and the heads, but not over queries or keys."""
    shape = padded(known(mask.shape, "the mask's shape"), known(queries.rank))
    wanted = [by_head(queries)[2], by_head(keys)[2]]
    if len(shape) == 3 and shape[0] != 1:
        mask = op.Unsqueeze(mask, axes=[1])
    if known(mask.rank) < 2:
        mask = reshape(op, mask, shape[-2:])
    short = [not trust.same(size, full) for size, full in zip(shape[-2:], wanted, strict=True)]
    if not any(short):
        return mask
    sizes = [
        size_of(op, source, -2) if grows else op.constant([1])
        for source, grows in zip((queries, keys), short, strict=True)
    ]
    return op.Expand(mask, op.Concat(*sizes, axis=0))


def merges_heads(result: Value) -> bool:
    user = result.sole_user
    return user is not None and user.op == "Transpose" and user.get("perm") in (SWAP_HEADS, POSITIONS_FIRST)


scores, values = P.var("scores"), P.var("values")
softmax = P.Softmax(scores)
wide_softmax = P.Softmax(P.Cast(scores, to=DType.FLOAT))
chances = softmax | P.Cast(wide_softmax)
without_nan = P.Where(P.IsNaN(chances), 0, chances)
ATTENTION = P.MatMul(chances | without_nan, values)


def read_attention(m: Match, op: Ops, trust: SizeAssumptions) -> tuple[Scores, Value, Value]:
    """The scores, keys and values of a match of `ATTENTION`. Their sizes are not checked."""
    require_fusable_type(m[values])
    require(m[scores].dtype is m[values].dtype, "the scores have another type than the values")
    require(trust.regular or without_nan not in m, "the graph replaces every NaN, and Attention only some")
    rank = known(m[scores].rank, "the rank")
    require(m[softmax if softmax in m else wide_softmax].axis in (-1, rank - 1), "the Softmax is not over the keys")
    found = read_scores(m[scores], op, trust)
    require(found.queries.rank == found.columns.rank == rank >= 3, "the ranks differ, or there is no batch")
    return found, untransposed(op, found.columns, found.queries), m[values]


@assuming_rule(ATTENTION, grows=True)
def fuse_attention(m: Match, op: Ops, trust: SizeAssumptions) -> Value:
    """`Softmax(Q @ K' * scale + mask) @ V` is Attention, with a causal mask or a soft cap as its attributes."""
    found, keys, _ = read_attention(m, op, trust)
    queries, rank = found.queries, known(found.queries.rank)
    _check_sizes(queries, keys, m[values], trust)

    mask, causal = None, False
    if found.terms:
        staged = len(op.staged)
        mask = functools.reduce(op.Add, found.terms)
        shape = padded(known(mask.shape, "the mask's shape"), rank)
        full = (*known(queries.shape)[:-1], by_head(keys)[2])
        require(all(map(trust.fits, shape, full)), "the mask may enlarge the scores")
        covers = all(map(PROOF.fits, shape, full)) and all(map(PROOF.same, shape[-2:], full[-2:]))
        causal = covers and masks.is_causal(mask)
        if not causal:
            mask = masks.preserving_fully_masked_rows(op, mask, nan_becomes_zero=without_nan in m)
            mask = _full_mask(op, mask, queries, keys, trust)
            # Preparing the mask pays if other layers share it, or if it is small and the heads' Transposes go too.
            shared = all(len(term.users) != 1 or term.constant is not None for term in found.terms)
            cheap = len(op.staged) - staged <= 2 or (shape[1] == 1 and merges_heads(m.root.output))
            require(shared or cheap, "the mask would need more work than Attention saves")

    heads = 1 if rank == 3 else None
    return op.Attention(
        queries,
        keys,
        m[values],
        None if causal else mask,
        scale=found.scale,
        softcap=found.softcap,
        is_causal=1 if causal else None,
        q_num_heads=heads,
        kv_num_heads=heads,
        softmax_precision=DType.FLOAT if wide_softmax in m else None,
    )


RULES = [fuse_attention]
