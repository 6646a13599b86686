"""The attention of decoders: grouped heads, rotation, and a cache whose rows may be filled to different lengths."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from graphopt.ir import Dim, DType, Node, Value
from graphopt.ir.dims import maximum
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import Float, Int32, Int64, floats, one_of, sizes
from graphopt.ops.microsoft.heads import as_list, count_to, merge_heads, number, size_of, split_heads, static_size
from graphopt.ops.microsoft.shape_rules import dims, same
from graphopt.rewrite import Ops, known, require

_QUANTIZED = DType.UINT8, DType.INT8, DType.FLOAT8E4M3FN
Cache = Annotated[Value, TypeConstraint("T_CACHE", DType.FLOAT, DType.FLOAT16, DType.BFLOAT16, *_QUANTIZED)]
CacheScale = Annotated[Value, TypeConstraint("T_KV_SCALE", DType.FLOAT)]


def _shapes(node: Node, context: ShapeContext) -> list[Sequence[Dim | None]]:
    heads, kv_heads = node.get("num_heads"), node.get("kv_num_heads")
    batch, queries, width = dims(node, 0, 3)
    size = None if width is None else width // (heads if node.input(1) else heads + 2 * kv_heads)
    past_key, past_value = dims(node, 3, 4), dims(node, 4, 4)
    batch = same(context, batch, past_key[0], past_value[0])
    capacity = same(context, past_key[2], past_value[2]) if node.input(3) else 0
    stated = node.input(6)
    total = stated.contents[0] if stated and stated.contents else None
    if not node.get("sliding_window_cache"):
        capacity = None if capacity is None or total is None else maximum(capacity, total)
    stored = past_key[3] if node.input(12) else same(context, size, past_key[3], past_value[3])
    cache = batch, kv_heads, capacity, stored
    return [(batch, queries, None if size is None else heads * size), cache, cache, (batch, heads, queries, total)]


def _dtypes(node: Node) -> list[DType]:
    query = known(node.input(0))
    return [query.dtype, *[(node.input(3) or query).dtype] * 2]


def _sample(rng: np.random.Generator) -> Call:
    batch, kv_heads, group, queries = sizes(rng, 4, most=3)
    heads, cached = kv_heads * group, one_of(rng, 0, 2, 5)
    batch, queries = one_of(rng, (batch, 1), (1, queries)) if cached else (batch, queries)
    total = cached + queries
    lengths = np.append(rng.integers(1 if cached else total, total + 1, batch - 1), total).astype(np.int32)
    q, k, v = (floats(rng, batch, queries, count * 16) for count in (heads, kv_heads, kv_heads))
    qkv = one_of(rng, (q, k, v), (np.concatenate([q, k, v], axis=2), None, None))
    past = list(floats(rng, 2, batch, kv_heads, one_of(rng, cached, total + 3), 16))
    rotates, causal = one_of(rng, 0, 1), one_of(rng, None, None, None, 0)
    tables = list(floats(rng, 2, 16, 8)) if rotates else [None, None]
    positions = one_of(rng, None, rng.integers(0, 8, (batch, queries))) if rotates else None
    bias = one_of(rng, None, None, floats(rng, one_of(rng, 1, batch), one_of(rng, 1, heads), queries, total))
    return Call(
        *(*qkv, *(past if cached else one_of(rng, past, [None, None])), lengths - 1, np.array(total, np.int32)),
        *(*tables, positions, bias, one_of(rng, None, None, floats(rng, heads))),
        num_heads=heads,
        kv_num_heads=kv_heads,
        causal=causal,
        do_rotary=rotates,
        rotary_interleaved=one_of(rng, None, 1),
        local_window_size=one_of(rng, None, 1, 3) if causal is None else None,
        scale=one_of(rng, None, 0.7),
        softcap=one_of(rng, None, 0.5),
        smooth_softmax=one_of(rng, None, None, 1),
        outputs=3,
    )


def _column(op: Ops, numbers: Value) -> Value:
    return op.Reshape(op.Cast(numbers, to=DType.INT64), [-1, 1])


def _updated(op: Ops, past: Value, new: Value, starts: Value, growth: Value, kept: Value) -> Value:
    """The cache with the new rows at `starts`, and zeros after them."""
    grown = op.Where(kept, op.Pad(past, op.Concat([0] * 6, growth, [0], axis=0)), number(op, 0, new))
    return op.TensorScatter(grown, new, op.Reshape(starts, [-1]), axis=2)


def _with_sink(op: Ops, k: Value, v: Value, bias: Value, sink: Value, heads: int) -> tuple[Value, Value, Value]:
    """One more key, whose score is the sink and whose value is zero."""
    k, v = (op.Pad(x, [0, 0, 0, 0, 0, 0, 1, 0]) for x in (k, v))
    bias = op.Expand(bias, [1, heads, 1, 1])
    column = op.Expand(op.Reshape(sink, [-1, 1, 1]), op.Concat(op.Shape(bias, end=3), [1], axis=0))
    return k, v, op.Concat(bias, column, axis=3)


@MICROSOFT.operator(traits=[Trait.WEIGHTED], shapes=_shapes, dtypes=_dtypes, sample=_sample, opset=24)
def GroupQueryAttention(
    op: Ops,
    query: Float,
    key: Float | None,
    value: Float | None,
    past_key: Cache | None,
    past_value: Cache | None,
    seqlens_k: Int32,
    total_sequence_length: Int32,
    cos_cache: Float | None = None,
    sin_cache: Float | None = None,
    position_ids: Int64 | None = None,
    attention_bias: Float | None = None,
    head_sink: Float | None = None,
    k_scale: CacheScale | None = None,
    v_scale: CacheScale | None = None,
    q_norm_weight: Float | None = None,
    k_norm_weight: Float | None = None,
    query_seqlens: Int32 | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Float, Cache | None, Cache | None, Float | None]:
    """`seqlens_k` is each row's length minus one. A call with no other tokens is a prompt, padded on the right."""
    is_plain = k_quant_type == v_quant_type == "NONE" and not (k_scale or v_scale or kv_cache_bit_width)
    require(is_plain, "a quantized cache is not implemented")
    require(not sliding_window_cache, "sliding_window_cache is not implemented")
    require(not qk_output, "qk_output is not implemented")
    require((key is None) == (value is None), "key and value go together")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    if key and value:
        require(
            not key.shape or key.shape[1] != 0, "a key of no tokens, which shares another cache, is not implemented"
        )
        q, k, v = (split_heads(op, *pair) for pair in ((query, num_heads), (key, kv_num_heads), (value, kv_num_heads)))
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = op.node("Split", split_heads(op, query, sum(counts)), counts, axis=1, outputs=3).outputs
    if q_norm_weight:
        q = op.RMSNormalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight:
        k = op.RMSNormalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)

    queries, lengths = size_of(op, query, 1), op.Add(_column(op, seqlens_k), 1)
    total = op.Reshape(op.Cast(total_sequence_length, to=DType.INT64), np.zeros(0, np.int64))
    starts = op.Max(op.Sub(lengths, _column(op, query_seqlens) if query_seqlens else queries), 0)
    positions = op.Add(starts, count_to(op, queries))
    if do_rotary:
        require(cos_cache and sin_cache, "do_rotary needs cos_cache and sin_cache")
        angles = position_ids or positions
        if position_ids and not query_seqlens:  # a prompt counts on from the first of them
            first = op.Gather(op.Reshape(position_ids, [-1]), np.int64(0))
            angles = op.Where(op.Equal(total, queries), op.Add(positions, first), position_ids)
        width = 2 * static_size(known(cos_cache), 1)
        rotation: dict[str, Any] = {"interleaved": int(rotary_interleaved == 1), "rotary_embedding_dim": width}
        q, k = (op.node("RotaryEmbedding", x, cos_cache, sin_cache, angles, **rotation).output for x in (q, k))

    present = k, v
    if past_key and past_value:
        capacity = op.Max(size_of(op, past_key, 2), total)
        growth = as_list(op, op.Sub(capacity, size_of(op, past_key, 2)))
        kept = op.Unsqueeze(op.Less(count_to(op, capacity), starts), axes=[1, 3])
        present = _updated(op, past_key, k, starts, growth, kept), _updated(op, past_value, v, starts, growth, kept)
        k, v = (op.Slice(cache, [0], as_list(op, total), [2]) for cache in present)

    keys, last = count_to(op, total), op.Unsqueeze(positions, axes=[1, 3])
    mask = op.Less(keys, op.Unsqueeze(lengths, axes=[1, 3]))
    mask = op.And(mask, op.LessOrEqual(keys, last)) if causal else op.Expand(mask, op.Shape(last))
    if local_window_size >= 0:
        mask = op.And(mask, op.Greater(keys, op.Sub(last, local_window_size)))
    sink = head_sink or (number(op, 0, q) if smooth_softmax == 1 else None)
    if attention_bias or sink:
        bias = op.Slice(attention_bias, [0], as_list(op, total), [3]) if attention_bias else number(op, 0, q)
        mask = op.Where(mask, bias, number(op, -np.inf, q))
    if sink:
        k, v, mask = _with_sink(op, k, v, mask, sink, num_heads)
    y = op.Attention(q, k, v, mask, scale=scale or None, softcap=softcap)
    return merge_heads(op, y, num_heads), *present, None
