"""Fuses projections, their biases and a padding mask into onnxruntime's attention operators."""

from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Node, Value
from graphopt.ops.microsoft.attention import Attention, MultiHeadAttention
from graphopt.passes.common.axes import static_size
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.slicing import part_of
from graphopt.passes.common.views import before_views
from graphopt.passes.fusions.parameters import NO_BIAS
from graphopt.passes.fusions.scalar_arithmetic import scalar_in, with_scalar
from graphopt.rewrite import Match, Ops, P, known, require, rule
from graphopt.targets.onnxruntime.biases import without_bias
from graphopt.targets.onnxruntime.options import REGULAR, optional_rule


class _Projection(NamedTuple):
    source: Value
    weight: Array
    bias: Array


def _bias_array(bias: Value | None, like: Value) -> Array:
    return np.full(static_size(like, 2), NO_BIAS, like.dtype.numpy) if bias is None else known(bias.array).ravel()


def _projection(value: Value) -> _Projection:
    """Reads `x @ weight + bias`, or some columns of it."""
    columns = slice(None)
    if made_by(value, "Split", "Slice"):
        value, axis, positions = part_of(value)
        require(axis == 2 and positions.step == 1, "it is not a run of columns")
        columns = slice(positions.start, positions.stop)
    product, bias = without_bias(value)
    source, weight = known(made_by(product, "MatMul"), "a projection").operands
    require(source.rank == 3 and weight.rank == 2, "it is not a projection of a batch of sequences")
    return _Projection(source, known(weight.array, "the weight")[:, columns], _bias_array(bias, product)[columns])


def _common_expand(qkv: list[Value]) -> Node | None:
    """The first of the Expands that stretch all three alike, along the batch."""
    nodes = [node for value in qkv if (node := made_by(value, "Expand"))]
    sizes = {node.operands[1] for node in nodes}
    return nodes[0] if len(nodes) == 3 and len(sizes) == 1 and (sizes.pop().contents or ())[1:] == (1, 1) else None


q, k, v, mask = P.var("q"), P.var("k"), P.var("v"), P.var("mask")


@rule(P.op(MultiHeadAttention, q, k, v, None, None, mask), exact=False, trust_shape=True)
def absorb_attention_projections(m: Match, op: Ops) -> Value:
    """Masked self-attention with its projections is Attention. Without a mask, MultiHeadAttention needs less memory."""
    require(len(m.root.outputs) == 1, "it returns its cache")
    qkv = [m[q], m[k], m[v]]
    require(all(value.sole_user is m.root for value in qkv), "a projection has other readers")
    if expand := _common_expand(qkv):
        qkv = [known(value.producer).operands[0] for value in qkv]
        require(all(value.sole_user for value in qkv), "a projection has other readers")
    sources, weights, biases = zip(*map(_projection, qkv), strict=True)
    require(len(set(sources)) == 1, "they project different values")
    source = op.Expand(sources[0], expand.operands[1]) if expand else sources[0]
    widths = [len(bias) for bias in biases]
    settings = {**m.root.attributes, "qkv_hidden_sizes": widths if len(set(widths)) > 1 else None}
    return op.node(Attention, source, np.hstack(weights), np.hstack(biases), None, None, m[mask], **settings).output


@rule(P.op(MultiHeadAttention, q, k, v, None, None, P.maybe(mask)), late=True)
def absorb_attention_biases(m: Match, op: Ops) -> Value:
    """MultiHeadAttention adds the biases of its projections while it splits the heads."""
    qkv = m.root.operands[:3]
    require(all(value.rank == 3 and value.sole_user is m.root for value in qkv), "they are by head, or shared")
    products, biases = zip(*map(without_bias, qkv), strict=True)
    require(any(biases), "there is no bias")
    joined = np.hstack([_bias_array(bias, value) for bias, value in zip(biases, qkv, strict=True)])
    return op.like(m.root, *products, joined, None, m.get(mask))


def _padding(bias: Value) -> tuple[Value, float]:
    """The `flags` and the `filling` of `(1 - flags) * filling`, with a row of flags for each of the batch."""
    row = known(made_by(bias, "Expand"), "an Expand over the queries").operands[0]
    hidden, filling = known(with_scalar(before_views(row), "Mul"), "a factor")
    flip = known(made_by(before_views(hidden), "Sub"), "a difference")
    require(scalar_in(flip, 0) == 1 and filling < 0, "it does not hide where the flags are 0")
    flags = before_views(flip.operands[1])
    flags = before_views(known(made_by(flags, "Cast"), "a Cast of the flags").operands[0])
    require(flags.rank == 2 and not flags.dtype.is_float, "the flags are not a matrix of integers")
    batch, length = known(flags.shape)
    require(row.shape == (batch, 1, 1, length) and batch != 1 != length, "the flags are not by batch and key")
    return flags, filling


x, weight, bias = P.var("x"), P.var("weight"), P.var("bias")


@optional_rule(P.op(Attention, x, weight, bias, None, None, mask), REGULAR, exact=False, grows=True)
def absorb_padding_mask(m: Match, op: Ops) -> Value:
    """Attention takes a mask of zeros and ones as it is."""
    flags, filling = _padding(m[mask])
    return op.like(m.root, m[x], m[weight], m[bias], op.Cast(flags, to=DType.INT32), mask_filter_value=filling)


RULES = [absorb_attention_projections, absorb_attention_biases, absorb_padding_mask]
