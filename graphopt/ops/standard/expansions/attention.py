"""Attention and rotary embeddings. No value has more than four axes."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphopt.builder.ops import Ops
from graphopt.builder.skip import NotKnown, known, require
from graphopt.ir import DType, Value
from graphopt.ops.sizes import product, reshape, size, sizes, vector
from graphopt.ops.standard.expansions.support import cast, dtype_of, positions, quotient, rank_of, widened

_HEADS_FIRST = (0, 2, 1, 3)


def attention(
    op: Ops,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    key_counts: Value | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    version: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Value, Value, Value, Value]:
    dtype, is_packed = dtype_of(q), rank_of(q) == 3
    if is_packed:
        counts = (q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)
        q, k, v = (op.Transpose(_with_heads(op, x, heads), perm=_HEADS_FIRST) for x, heads in counts)
    require((past_key is None) == (past_value is None), "it has only half of a cache")
    first_position = None
    if key_counts is not None:
        key_counts = op.Unsqueeze(key_counts, axes=[1, 2, 3])
        first_position = op.Sub(key_counts, vector(op, [size(op, q, 2)]))
    if past_key is not None and past_value is not None:
        first_position = vector(op, [size(op, past_key, 2)])
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)

    wide = widened(op, q)
    keys, values = (cast(op, _for_each_head(op, x, q), wide.dtype) for x in (k, v))
    products = op.MatMul(_scaled(op, wide, scale), op.Transpose(keys, perm=[0, 1, 3, 2]))
    capped = op.Mul(op.Tanh(op.Div(products, softcap)), softcap) if softcap > 0 else products

    bias = None if mask is None else _mask_bias(op, mask, k, wide.dtype, pads=version >= 24)
    window = left_window_size, 0 if is_causal else right_window_size
    if hidden := _hidden_keys(op, q, k, key_counts, first_position, window):
        bias = op.Where(
            functools.reduce(op.Or, hidden), -math.inf, op.constant(0, wide.dtype) if bias is None else bias
        )
    biased = capped if bias is None else op.Add(capped, bias)
    chances = op.Softmax(cast(op, biased, DType.DOUBLE) if softmax_precision == DType.DOUBLE else biased, axis=-1)
    chances = cast(op, chances, wide.dtype)
    if bias is not None and (_may_hide_all(mask, bool(hidden)) or key_counts is not None or left_window_size >= 0):
        peak = op.ReduceMax(bias, axes=[-1]) if rank_of(bias) else bias
        chances = op.Where(op.Less(peak, -wide.dtype.largest), 0.0, chances)

    y = cast(op, op.MatMul(chances, values), dtype)
    y = _without_heads(op, op.Transpose(y, perm=_HEADS_FIRST)) if is_packed else y
    return y, k, v, cast(op, (products, capped, biased, chances)[qk_matmul_output_mode], dtype)


def _with_heads(op: Ops, x: Value, heads: int | None) -> Value:
    batch, length, width = sizes(op, x)
    heads = known(heads or None, "the number of heads")
    return reshape(op, x, [batch, length, heads, quotient(op, width, heads)])


def _without_heads(op: Ops, x: Value) -> Value:
    batch, length, *heads = sizes(op, x)
    return reshape(op, x, [batch, length, product(op, heads)])


def _for_each_head(op: Ops, x: Value, q: Value) -> Value:
    """Keys or values, repeated for the query heads that share them."""
    if known(x.shape, "the shape")[1] in (known(q.shape)[1], 1):
        return x
    heads, shared = size(op, q, 1), size(op, x, 1)
    if isinstance(heads, int) and isinstance(shared, int):
        return op.Gather(x, [head * shared // heads for head in range(heads)], axis=1)
    return op.Gather(x, op.Div(op.Mul(positions(op, heads), vector(op, [shared])), vector(op, [heads])), axis=1)


def _scaled(op: Ops, q: Value, scale: float | None) -> Value:
    if scale is not None:
        return q if scale == 1 else op.Mul(q, scale)
    if isinstance(width := size(op, q, 3), int):
        return op.Mul(q, 1 / math.sqrt(max(width, 1)))
    return op.Div(q, op.Sqrt(op.Cast(width, to=q.dtype)))


def _mask_bias(op: Ops, mask: Value, k: Value, dtype: DType, *, pads: bool) -> Value:
    """The mask as numbers to add to the scores. With `pads`, one that is too short hides the remaining keys."""
    bias = op.Where(mask, op.constant(0, dtype), -math.inf) if dtype_of(mask) is DType.BOOL else cast(op, mask, dtype)
    if not pads or not rank_of(mask) or known(mask.shape)[-1] == known(k.shape)[2]:
        return bias
    keys, given = size(op, k, 2), size(op, mask, -1)
    missing = (
        keys - given
        if isinstance(keys, int) and isinstance(given, int)
        else op.Sub(vector(op, [keys]), vector(op, [given]))
    )
    return op.Pad(bias, vector(op, [*[0] * (2 * rank_of(mask) - 1), missing]), -math.inf)


def _hidden_keys(
    op: Ops, q: Value, k: Value, key_counts: Value | None, first_position: Value | None, window: Sequence[int]
) -> list[Value]:
    """Conditions under which a key is past a count, or outside the window of a query."""
    keys, queries = positions(op, size(op, k, 2)), op.Unsqueeze(positions(op, size(op, q, 2)), axes=[1])
    ahead = op.Sub(keys, queries if first_position is None else op.Add(queries, first_position))
    left, right = window
    hidden = [] if key_counts is None else [op.Not(op.Less(keys, key_counts))]
    return hidden + [op.Less(ahead, -left)] * (left >= 0) + [op.Greater(ahead, right)] * (right >= 0)


def _may_hide_all(mask: Value | None, with_window: bool) -> bool:
    """Whether a query may be left with no key. It then gets zeros, where a softmax gives NaN."""
    if mask is None or mask.array is None:
        return mask is not None
    visible = mask.array if mask.dtype is DType.BOOL else mask.array != -np.inf
    return not (visible.all() if with_window or not visible.ndim else visible.any(-1).all()) or not visible.size


def rotary_embedding(
    op: Ops,
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Value:
    is_packed = rank_of(x) == 3
    heads = widened(op, _with_heads(op, x, num_heads) if is_packed else x)
    features, half = known(heads.shape)[3], known(cos.shape, "the shape of the tables")[-1]
    width = rotary_embedding_dim or (2 * half if isinstance(half, int) else features)
    if not isinstance(width, int):
        raise NotKnown("the number of rotated features is not known")
    cos, sin = (table if position_ids is None else op.Gather(table, position_ids) for table in (cos, sin))
    cos, sin = (op.Unsqueeze(widened(op, table), axes=[2 if is_packed else 1]) for table in (cos, sin))

    def part(start: int, end: int) -> Value:
        return op.Slice(heads, starts=[start], ends=[end], axes=[3])

    def gathered(source: Value, order: Sequence[int]) -> Value:
        return op.Gather(source, list(order), axis=3)

    half = width // 2
    if interleaved:
        real, imaginary = gathered(heads, range(0, width, 2)), gathered(heads, range(1, width, 2))
    else:
        real, imaginary = part(0, half), part(half, width)
    rotated = [op.Sub(op.Mul(real, cos), op.Mul(imaginary, sin)), op.Add(op.Mul(real, sin), op.Mul(imaginary, cos))]
    if interleaved:
        rotated = [gathered(op.Concat(*rotated, axis=3), [index // 2 + index % 2 * half for index in range(width)])]
    if rotary_embedding_dim and features != width:
        rotated.append(part(width, np.iinfo(np.int32).max))
    y = cast(op, op.Concat(*rotated, axis=3) if len(rotated) > 1 else rotated[0], x.dtype)
    return _without_heads(op, y) if is_packed else y
