"""Layer normalization of a sum: of a residual connection, or of embeddings."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from graphopt.ir import Dim, DType, Node, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import Float, Int32, floats, one_of, sizes
from graphopt.ops.microsoft.heads import count_to, size_of
from graphopt.ops.microsoft.shape_rules import dims, like_input, same
from graphopt.rewrite import Ops, require

Statistic = Annotated[Value, TypeConstraint("U", DType.FLOAT)]
Embedding = Annotated[Value, TypeConstraint("T", DType.FLOAT, DType.FLOAT16)]


def _skip_shapes(node: Node, context: ShapeContext) -> list[Sequence[Dim | None] | None]:
    (shape,) = like_input(node, context)
    if not shape:
        return []
    result = (*shape[:-1], same(context, shape[-1], *dims(node, 2, 1)))
    return [result, (*shape[:-1], 1), (*shape[:-1], 1), result]


def _sample_skip(rng: np.random.Generator, optional: int = 2) -> Call:
    batch, length, width = *sizes(rng, 2), one_of(rng, 5, 8, 24)
    skip = floats(rng, *one_of(rng, (batch,), (1,), ()), length, width)
    extras = [one_of(rng, None, floats(rng, width)) for _ in range(optional)]
    inputs = floats(rng, batch, length, width), skip, floats(rng, width), *extras
    return Call(*inputs, epsilon=one_of(rng, None, 0.01), outputs=one_of(rng, 1, 4))


def _sum(op: Ops, x: Value, skip: Value, bias: Value | None) -> Value:
    """The bias goes first, so that it joins the product that usually gives `x`."""
    return op.Add(x if bias is None else op.Add(x, bias), skip)


@MICROSOFT.operator(traits=[Trait.NORMALIZATION], shapes=_skip_shapes, sample=_sample_skip, opset=17)
def SkipLayerNormalization(
    op: Ops,
    x: Float,
    skip: Float,
    gamma: Float,
    beta: Float | None = None,
    bias: Float | None = None,
    *,
    epsilon: float = 1e-12,
    wanted: Sequence[bool] = (),
) -> tuple[Float, Statistic | None, Statistic | None, Float | None]:
    total = _sum(op, x, skip, bias)
    if not any(wanted[1:3]):
        return op.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total
    y, mean, inverse = op.node("LayerNormalization", total, gamma, beta, epsilon=epsilon, outputs=3).outputs
    return y, mean, inverse, total


@MICROSOFT.operator(
    traits=[Trait.NORMALIZATION], shapes=_skip_shapes, sample=lambda rng: _sample_skip(rng, optional=1), opset=23
)
def SkipSimplifiedLayerNormalization(
    op: Ops, x: Float, skip: Float, gamma: Float, bias: Float | None = None, *, epsilon: float = 1e-12
) -> tuple[Float, Statistic | None, Statistic | None, Float | None]:
    """Its mean is zero, since it does not center."""
    total = _sum(op, x, skip, bias)
    wide = op.Cast(total, to=DType.FLOAT)
    inverse = op.Reciprocal(op.Sqrt(op.Add(op.ReduceMean(op.Mul(wide, wide), axes=[-1]), epsilon)))
    return op.RMSNormalization(total, gamma, epsilon=epsilon), op.ConstantOfShape(op.Shape(inverse)), inverse, total


def _embed_shapes(node: Node, context: ShapeContext) -> list[Sequence[Dim | None]]:
    batch, length = (same(context, *sizes) for sizes in zip(*(dims(node, slot, 2) for slot in (0, 1, 7)), strict=True))
    result = batch, length, same(context, dims(node, 2, 2)[1], *dims(node, 5, 1))
    return [result, (batch,), result]


def _sample_embed(rng: np.random.Generator) -> Call:
    batch, length, width = *sizes(rng, 2), one_of(rng, 5, 8)
    words, segments, mask, positions = (rng.integers(0, n, (batch, length), np.int32) for n in (9, 2, 2, 6))
    segment_ids, segment_table = one_of(rng, (None, None), (segments, floats(rng, 2, width)))
    tables = floats(rng, 9, width), floats(rng, 6, width), segment_table
    optional = one_of(rng, None, mask), one_of(rng, None, positions, positions[:1])
    inputs = words, segment_ids, *tables, floats(rng, width), floats(rng, width), *optional
    return Call(*inputs, epsilon=one_of(rng, None, 0.01), outputs=one_of(rng, 2, 3))


@MICROSOFT.operator(shapes=_embed_shapes, sample=_sample_embed, opset=17)
def EmbedLayerNormalization(
    op: Ops,
    input_ids: Int32,
    segment_ids: Int32 | None,
    word_embedding: Embedding,
    position_embedding: Embedding,
    segment_embedding: Embedding | None,
    gamma: Embedding,
    beta: Embedding,
    mask: Int32 | None = None,
    position_ids: Int32 | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,
) -> tuple[Embedding, Int32 | None, Embedding | None]:
    """Its second output counts the ones in each row of the mask."""
    require((segment_ids is None) == (segment_embedding is None), "segment_ids and segment_embedding go together")
    positions = position_ids or count_to(op, size_of(op, input_ids, 1))
    total = op.Add(op.Gather(word_embedding, input_ids), op.Gather(position_embedding, positions))
    if segment_ids and segment_embedding:
        total = op.Add(total, op.Gather(segment_embedding, segment_ids))
    if mask is None:
        counts = op.Expand(np.int32(0), op.Shape(input_ids, end=1))
    else:
        counts = op.ReduceSum(op.Cast(op.Equal(mask, 1), to=DType.INT32), axes=[1], keepdims=0)
    return op.LayerNormalization(total, gamma, beta, epsilon=epsilon), counts, total
