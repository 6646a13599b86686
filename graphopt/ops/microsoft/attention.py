"""Multi-head attention, with and without its input projection."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from graphopt.ir import Dim, DType, Node, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.attention_masks import DEFAULT_FILTER, apply_causal_mask, padding_bias, sample_mask
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import Float, Int32, floats, one_of, sizes
from graphopt.ops.microsoft.heads import as_list, count_to, merge_heads, number, size_of, split_heads, static_size
from graphopt.ops.microsoft.shape_rules import dims, same
from graphopt.rewrite import Ops, known, require

Scores = Annotated[Value, TypeConstraint("QK", DType.FLOAT, DType.FLOAT16, DType.BFLOAT16)]
QuantizedInput = Annotated[Value, TypeConstraint("T1", DType.INT8, DType.UINT8)]
QuantizedWeight = Annotated[Value, TypeConstraint("T2", DType.INT8, DType.UINT8)]
Dequantized = Annotated[Value, TypeConstraint("T3", DType.FLOAT, DType.FLOAT16)]


def _attend(
    op: Ops,
    qkv: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    heads: int,
    scale: float,
    causal: bool,
    filter_value: float,
    with_scores: bool = False,
) -> tuple[Value, Value, Value, Value | None]:
    """From Q, K and V by head: the result, all keys, all values, and the scores before the softmax."""
    q, k, v = qkv
    queries, keys, cached = size_of(op, q, 2), size_of(op, k, 2), op.constant(np.int64(0))
    is_square = queries.contents is not None and queries.contents == keys.contents
    if past:
        cached = size_of(op, past[0], 2)
        keys = op.Add(cached, keys)
    added = mask and padding_bias(op, mask, q, keys, filter_value)
    if causal and (added or bias or with_scores or not is_square):
        added, causal = apply_causal_mask(op, added or number(op, 0, q), queries, keys, cached), False
    if added:  # onnxruntime's standard Attention does not broadcast a mask over the queries
        added = op.Expand(added, op.Concat(as_list(op, queries), as_list(op, keys), axis=0))
    added = op.Add(added, bias) if added and bias else added or bias
    settings: dict[str, Any] = {
        "scale": scale or None,
        "is_causal": int(causal),
        "qk_matmul_output_mode": 2 if with_scores else None,
    }
    count = 4 if with_scores else 3 if past else 1
    y, *others = op.node("Attention", q, k, v, added, *past, outputs=count, **settings).outputs
    k, v = others[:2] or (k, v)
    return merge_heads(op, y, heads), k, v, others[2] if with_scores else None


def _multi_head_shapes(node: Node, context: ShapeContext) -> list[Sequence[Dim | None]]:
    heads: int = node.get("num_heads")
    query, key, value = (known(known(operand).shape) for operand in map(node.input, range(3)))
    if len(key) == 3:
        length, size, value_size = same(context, key[1], value[1]), key[2] // heads, value[2] // heads
    else:
        require(len(key) == 4, "packed keys and values are not implemented")
        length, size, value_size = same(context, key[2], value[2]), key[3], value[3]
    batch, total = same(context, query[0], key[0], value[0]), length
    capacity = total
    if node.input(6):
        cached = same(context, dims(node, 6, 4)[2], dims(node, 7, 4)[2])
        total = None if cached is None or length is None or node.input(8) else cached + length
        capacity = cached if node.input(8) else total
    caches = [(batch, heads, capacity, width) for width in (size, value_size)]
    return [(batch, query[1], heads * value_size), *caches, (batch, heads, query[1], total)]


def _sample_multi_head(rng: np.random.Generator) -> Call:
    batch, heads, queries, length = sizes(rng, 4)
    form, causal = one_of(rng, "plain", "plain", "past", "by head"), one_of(rng, None, 1)
    length = queries if causal or form == "past" else length
    cached, value_size = (one_of(rng, 0, 3), 8) if form == "past" else (0, one_of(rng, 8, 4 if form == "plain" else 8))
    k, v = (
        floats(rng, *((batch, heads, length, size) if form == "by head" else (batch, length, heads * size)))
        for size in (8, value_size)
    )
    bias = None if form == "by head" else one_of(rng, None, floats(rng, heads * (16 + value_size)))
    mask = sample_mask(rng, batch, queries, cached + length, starts=False)
    added = one_of(rng, None, floats(rng, one_of(rng, 1, batch), one_of(rng, 1, heads), queries, cached + length))
    past = list(floats(rng, 2, batch, heads, cached, 8)) if form == "past" else []
    return Call(
        *(floats(rng, batch, queries, heads * 8), k, v, bias, mask, added, *past),
        num_heads=heads,
        unidirectional=causal,
        scale=one_of(rng, None, 0.7),
        mask_filter_value=one_of(rng, None, -2.0),
        outputs=3 if past else 1 if form == "by head" else one_of(rng, 1, 3),
    )


def _from_beams(op: Ops, past: Value, beams: Value) -> Value:
    """Each token of the past comes from the beam that `beams`, of shape (batch, beams, capacity), names for it."""
    chosen = op.Cast(op.Slice(beams, [0], op.Shape(past, start=2, end=3), [2]), to=DType.INT64)
    first = op.Unsqueeze(op.Mul(count_to(op, size_of(op, beams, 0)), size_of(op, beams, 1)), axes=[1, 2])
    rows = op.Unsqueeze(op.Flatten(op.Add(chosen, first), axis=2), axes=[1, 3])
    return op.GatherElements(past, op.Expand(rows, op.Shape(past)), axis=0)


@MICROSOFT.operator(traits=[Trait.WEIGHTED], shapes=_multi_head_shapes, sample=_sample_multi_head, opset=23)
def MultiHeadAttention(
    op: Ops,
    query: Float,
    key: Float | None = None,
    value: Float | None = None,
    bias: Float | None = None,
    key_padding_mask: Int32 | None = None,
    attention_bias: Float | None = None,
    past_key: Float | None = None,
    past_value: Float | None = None,
    past_sequence_length: Int32 | None = None,
    cache_indirection: Int32 | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = DEFAULT_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
    wanted: Sequence[bool] = (),
) -> tuple[Float, Float | None, Float | None, Scores | None]:
    """Keys and values of rank 4 are split into heads already, and have their bias.

    With `past_sequence_length`, the past is a buffer of which only so many rows are filled, and keeps its size.
    """
    require(key and value, "a packed query or key is not implemented")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    qkv, past = [query, known(key), known(value)], [cache for cache in (past_key, past_value) if cache]
    start = 0
    for slot, x in enumerate(qkv):
        if known(x.rank, "the rank of an input") == 4:
            continue
        if bias:
            end = start + static_size(x, 2)
            x, start = op.Add(x, op.Slice(bias, [start], [end])), end
        qkv[slot] = split_heads(op, x, num_heads)
    buffers = []
    if past and past_sequence_length:
        cached = op.Reshape(op.Cast(past_sequence_length, to=DType.INT64), [1])
        starts = op.Expand(cached, op.Shape(query, end=1))
        buffers = [op.TensorScatter(buffer, new, starts, axis=2) for buffer, new in zip(past, qkv[1:], strict=True)]
        past = [op.Slice(buffer, [0], cached, [2]) for buffer in past]
        if cache_indirection:  # onnxruntime 1.32 then takes the bias of another row
            is_shared = not attention_bias or (attention_bias.shape or (None,))[0] == 1
            require(is_shared, "cache_indirection with an attention_bias for each row is not implemented")
            past = [_from_beams(op, rows, cache_indirection) for rows in past]
    y, *present, scores = _attend(
        op,
        qkv,
        past,
        key_padding_mask,
        attention_bias,
        heads=num_heads,
        scale=scale,
        causal=unidirectional == 1,
        filter_value=mask_filter_value,
        with_scores=any(wanted[3:]),
    )
    present_key, present_value = buffers or present
    return y, present_key, present_value, scores


def _projected_shapes(node: Node, context: ShapeContext, past_slot: int = 4) -> list[Sequence[Dim | None]]:
    batch, length, depth = dims(node, 0, 3)
    rows, columns = dims(node, 1, 2)
    same(context, depth, rows)
    widths = node.get("qkv_hidden_sizes")
    width = widths[2] if widths else None if columns is None else columns // 3
    cached = dims(node, past_slot, 5)[3] if node.input(past_slot) else 0
    total = None if cached is None or length is None or node.get("past_present_share_buffer") else cached + length
    heads = node.get("num_heads")
    return [(batch, length, width), (2, batch, heads, total, None if width is None else width // heads)]


def _attend_projected(
    op: Ops,
    projected: Value,
    widths: Sequence[int] | None,
    past: Value | None,
    mask: Value | None,
    bias: Value | None,
    *,
    heads: int,
    scale: float,
    causal: bool,
    filter_value: float,
) -> tuple[Value, Value]:
    """Q, K and V lie side by side in `projected`. Keys and values are stacked in the past and in the present."""
    widths = list(widths or [static_size(projected, 2) // 3] * 3)
    qkv = [split_heads(op, x, heads) for x in op.node("Split", projected, widths, axis=2, outputs=3).outputs]
    caches = [op.Gather(past, np.int64(index)) for index in (0, 1)] if past else []
    y, k, v, _ = _attend(
        op, qkv, caches, mask, bias, heads=heads, scale=scale, causal=causal, filter_value=filter_value
    )
    return y, op.Concat(op.Unsqueeze(k, axes=[0]), op.Unsqueeze(v, axes=[0]), axis=0)


def _sample_projected(rng: np.random.Generator) -> Call:
    batch, heads, length = sizes(rng, 3)
    cached = one_of(rng, None, None, 0, 3)
    total = length + (cached or 0)
    widths = one_of(rng, None, [heads * 8, heads * 8, heads * 4]) if cached is None else None
    columns = sum(widths or [heads * 24])
    past = None if cached is None else floats(rng, 2, batch, heads, cached, 8)
    added = floats(rng, one_of(rng, 1, batch), one_of(rng, 1, heads), length, total)
    causal = one_of(rng, None, 1)
    return Call(
        *(floats(rng, batch, length, 6), floats(rng, 6, columns), floats(rng, columns)),
        *(sample_mask(rng, batch, length, total, starts=not causal), past),
        one_of(rng, None, added) if past is None else None,
        num_heads=heads,
        qkv_hidden_sizes=widths,
        unidirectional=causal,
        scale=one_of(rng, None, 0.7),
        mask_filter_value=one_of(rng, None, -2.0, float(np.finfo(np.float32).min)),
        outputs=1 if past is None else 2,
    )


@MICROSOFT.operator(traits=[Trait.WEIGHTED], shapes=_projected_shapes, sample=_sample_projected, opset=23)
def Attention(
    op: Ops,
    x: Float,
    weights: Float,
    bias: Float | None = None,
    mask_index: Int32 | None = None,
    past: Float | None = None,
    attention_bias: Float | None = None,
    past_sequence_length: Int32 | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = DEFAULT_FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Float, Float | None]:
    require(not do_rotary, "do_rotary is not implemented")
    require(not past_present_share_buffer, "past_present_share_buffer is not implemented")
    projected = op.Add(op.MatMul(x, weights), bias) if bias else op.MatMul(x, weights)
    return _attend_projected(
        *(op, projected, qkv_hidden_sizes, past, mask_index, attention_bias),
        heads=num_heads,
        scale=scale,
        causal=unidirectional == 1,
        filter_value=mask_filter_value,
    )


def _sample_quantized(rng: np.random.Generator) -> Call:
    while (call := _sample_projected(rng)).settings.pop("qkv_hidden_sizes"):
        pass
    x, weights, bias, mask, past, _ = call.inputs
    dtype, offset = one_of(rng, (np.int8, 0), (np.uint8, 128))
    columns = one_of(rng, (), bias.shape)
    scales = np.array(0.02, np.float32), rng.uniform(0.01, 0.02, columns).astype(np.float32)
    zeros = np.array(125, np.uint8), np.full(columns, offset + 3, dtype)
    quantized = (60 * x + 128).astype(np.uint8), (60 * weights + offset).astype(dtype)
    return Call(*quantized, bias, *scales, mask, *zeros, past, outputs=call.outputs, **call.settings)


@MICROSOFT.operator(
    traits=[Trait.NEEDS_FLOAT32],
    shapes=lambda node, context: _projected_shapes(node, context, past_slot=8),
    sample=_sample_quantized,
    opset=23,
)
def QAttention(
    op: Ops,
    x: QuantizedInput,
    weight: QuantizedWeight,
    bias: Dequantized,
    input_scale: Dequantized,
    weight_scale: Dequantized,
    mask_index: Int32 | None = None,
    input_zero_point: QuantizedInput | None = None,
    weight_zero_point: QuantizedWeight | None = None,
    past: Dequantized | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = DEFAULT_FILTER,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Dequantized, Dequantized | None]:
    """Attention whose projection is a product of integers."""
    require(not do_rotary, "do_rotary is not implemented")
    require(not past_present_share_buffer, "past_present_share_buffer is not implemented")
    dtype = known(bias.dtype or None, "the type of the bias")
    products = op.Cast(op.MatMulInteger(x, weight, input_zero_point, weight_zero_point), to=DType.FLOAT)
    step = op.Mul(op.Cast(input_scale, to=DType.FLOAT), op.Cast(weight_scale, to=DType.FLOAT))
    projected = op.Add(op.Cast(op.Mul(products, step), to=dtype), bias)
    return _attend_projected(
        *(op, projected, None, past, mask_index, None),
        heads=num_heads,
        scale=scale,
        causal=unidirectional == 1,
        filter_value=mask_filter_value,
    )
