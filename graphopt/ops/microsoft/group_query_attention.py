"""The attention of decoders: grouped heads, rotation, and a cache whose rows may be filled to different lengths."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from graphopt.ir import Dim, DType, Node, Value
from graphopt.ir.dims import maximum
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.cache_codes import cache_code
from graphopt.ops.microsoft.cache_layouts import Tokens, appended, positions_in_window, slid
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import Float, Int32, Int64, floats, one_of, sizes
from graphopt.ops.microsoft.heads import as_list, count_to, merge_heads, number, size_of, split_heads, static_size
from graphopt.ops.microsoft.shape_rules import dims, same
from graphopt.rewrite import Ops, known, require

_QUANTIZED = DType.UINT8, DType.INT8, DType.FLOAT8E4M3FN
Cache = Annotated[Value, TypeConstraint("T_CACHE", DType.FLOAT, DType.FLOAT16, DType.BFLOAT16, *_QUANTIZED)]
CacheScale = Annotated[Value, TypeConstraint("T_KV_SCALE", DType.FLOAT)]

_SCORE_MODES = {1: 2, 2: 3}
"""For `qk_output`, the standard Attention's mode: before the softmax, or after it."""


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
    return [query.dtype, *[(node.input(3) or query).dtype] * 2, query.dtype]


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


def _bias_at(op: Ops, bias: Value, keys: Value, total: Value) -> Value:
    """The columns of the keys' positions, which have the shape (batch, 1, 1, keys)."""
    bias = op.Expand(bias, op.Concat(op.Shape(keys, end=3), [1], axis=0))
    columns = op.Expand(op.Min(keys, op.Sub(total, 1)), op.Concat(op.Shape(bias, end=3), [1], axis=0))
    return op.GatherElements(bias, columns, axis=3)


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
    """`seqlens_k` is each row's length minus one. A call with no other tokens is a prompt, padded on the right.

    With a key of no tokens, the past has the queries' own keys already, as when layers share a cache.
    """
    require(qk_output in (0, 1, 2), f"qk_output={qk_output} is not implemented")
    require((key is None) == (value is None), "key and value go together")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    if sliding_window_cache:
        require(past_key and local_window_size > 0, "sliding_window_cache needs a past and local_window_size")
        require(not qk_output, "sliding_window_cache with qk_output is not implemented")
    if key and value:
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
    positions, written = op.Add(starts, count_to(op, queries)), size_of(op, k, 2)
    may_lack_keys = key is not None and (queries.contents is None or queries.contents != written.contents)
    if do_rotary:
        require(cos_cache and sin_cache, "do_rotary needs cos_cache and sin_cache")
        angles = position_ids or positions
        if position_ids and not query_seqlens:  # a prompt counts on from the first of them
            first = op.Gather(op.Reshape(position_ids, [-1]), np.int64(0))
            angles = op.Where(op.Equal(total, queries), op.Add(positions, first), position_ids)
        width = 2 * static_size(known(cos_cache), 1)
        rotation: dict[str, Any] = {"interleaved": int(rotary_interleaved == 1), "rotary_embedding_dim": width}
        q = op.node("RotaryEmbedding", q, cos_cache, sin_cache, angles, **rotation).output
        angles = op.Slice(angles, [0], as_list(op, written), [1]) if may_lack_keys else angles
        k = op.node("RotaryEmbedding", k, cos_cache, sin_cache, angles, **rotation).output

    tokens = Tokens(op.Where(op.Equal(written, 0), lengths, starts) if may_lack_keys else starts, lengths, total)
    codes = [
        cache_code(op, past_key, k_quant_type, k_scale, kv_cache_bit_width, kv_num_heads),
        cache_code(op, past_value, v_quant_type, v_scale, kv_cache_bit_width, kv_num_heads),
    ]
    present, keys = [k, v], count_to(op, total)
    if past_key and past_value:
        pairs = (past_key, codes[0].encoded(op, k)), (past_value, codes[1].encoded(op, v))
        if sliding_window_cache:
            caches = [slid(op, past, new, tokens, local_window_size) for past, new in pairs]
            keys = op.Unsqueeze(positions_in_window(op, past_key, positions, tokens, local_window_size), axes=[1, 2])
        else:
            capacity = size_of(op, past_key, 2)
            caches = [appended(op, past, new, tokens, capacity) for past, new in pairs]
        present = [cache.present for cache in caches]
        k, v = (code.decoded(op, cache.attended, query.dtype) for code, cache in zip(codes, caches, strict=True))

    last = op.Unsqueeze(positions, axes=[1, 3])
    visible = op.Less(keys, op.Unsqueeze(lengths, axes=[1, 3]))
    visible = op.And(visible, op.LessOrEqual(keys, last)) if causal else op.Expand(visible, op.Shape(last))
    if local_window_size >= 0:
        visible = op.And(visible, op.Greater(keys, op.Sub(last, local_window_size)))
    mask, sink = visible, head_sink or (number(op, 0, q) if smooth_softmax == 1 else None)
    if attention_bias or sink:
        bias = number(op, 0, q)
        if attention_bias and sliding_window_cache:
            bias = _bias_at(op, attention_bias, keys, total)
        elif attention_bias:
            bias = op.Slice(attention_bias, [0], as_list(op, total), [3])
        mask = op.Where(visible, bias, number(op, -np.inf, q))
    if sink:
        k, v, mask = _with_sink(op, k, v, mask, sink, num_heads)
    settings: dict[str, Any] = {"scale": scale or None, "softcap": softcap}
    if not qk_output:
        return merge_heads(op, op.Attention(q, k, v, mask, **settings), num_heads), present[0], present[1], None
    settings["qk_matmul_output_mode"] = _SCORE_MODES[qk_output]
    y, _, _, scores = op.node("Attention", q, k, v, mask, outputs=4, **settings).outputs
    scores = op.Where(visible, op.Slice(scores, [0], as_list(op, total), [3]), number(op, 0, q))
    return merge_heads(op, y, num_heads), present[0], present[1], scores
