"""Scaled dot-product attention and rotary position embeddings."""

from __future__ import annotations

import math

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.softmax import softmax
from graphopt.runtime.kernels.support import check_indices, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


def split_heads(x: Array, heads: int | None) -> Array:
    """From (batch, sequence, heads * size) to (batch, heads, sequence, size)."""
    if x.ndim != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"the shape {list(x.shape)} cannot be split into {heads or 'an unstated number of'} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


@KERNELS.add("Attention", since=23)
def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    key_counts: Array | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    opset: int,
) -> tuple[Array, Array, Array, Array]:
    packed = q.ndim == 3
    if packed:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    if (q.ndim, k.ndim, v.ndim) != (4, 4, 4) or k.shape[:3] != v.shape[:3] or not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ValueError("Q, K and V must agree in rank, K and V in length, and Q have a multiple of their heads")
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    batch, heads, queries, size = q.shape
    first_position: Array | int = 0
    if past_key is not None:
        first_position = past_key.shape[2]
        k, v = xp.concatenate([past_key, k], axis=2), xp.concatenate([past_value, v], axis=2)
    elif key_counts is not None:
        first_position = key_counts.reshape(batch, 1, 1, 1) - queries
    keys = k.shape[2]

    # The query heads that share a key head become more rows of one product, so no key or value is repeated.
    grouped = (batch, k.shape[1], heads // k.shape[1] * queries)
    scaled = widen(q) * (1 / math.sqrt(max(size, 1)) if scale is None else scale)
    products = (scaled.reshape(*grouped, size) @ widen(k).swapaxes(2, 3)).reshape(batch, heads, queries, keys)
    capped = softcap * xp.tanh(products / softcap) if softcap > 0 else products
    window = left_window_size, 0 if is_causal else right_window_size
    bias = None if mask is None else _mask_bias(xp, products, mask, pads=opset >= 24)
    bias = _hide_keys(xp, products, bias, key_counts, first_position, window)
    biased = capped if bias is None else capped + bias
    chances = _softmax_or_zeros(xp, biased.astype(np.float64) if softmax_precision == DType.DOUBLE else biased, bias)
    if softmax_precision is not None:  # the definition casts them back before the product
        chances = chances.astype(q.dtype, copy=False)
    y = chances.astype(products.dtype, copy=False).reshape(*grouped, keys) @ widen(v)
    y = y.reshape(batch, heads, queries, v.shape[3]).astype(q.dtype, copy=False)
    stage = (products, capped, biased, chances)[qk_matmul_output_mode]
    return merge_heads(y) if packed else y, k, v, stage.astype(q.dtype, copy=False)


def _mask_bias(xp: Namespace, scores: Array, mask: Array, *, pads: bool) -> Array:
    """A mask as numbers to add to the scores. With `pads`, one that is too short hides the remaining keys."""
    keys = scores.shape[3]
    bias: Array = (xp.where(mask, 0, -np.inf) if mask.dtype == bool else mask).astype(scores.dtype, copy=False)
    if pads and mask.ndim and mask.shape[-1] < keys:
        padding = xp.full((*mask.shape[:-1], keys - mask.shape[-1]), -np.inf, scores.dtype)
        bias = xp.concatenate([bias, padding], axis=-1)
    sizes = zip(reversed(bias.shape), reversed(scores.shape), strict=False)
    if bias.ndim > scores.ndim or any(own not in (1, wanted) for own, wanted in sizes):
        raise ValueError(f"a mask of shape {list(mask.shape)} does not fit scores of shape {list(scores.shape)}")
    return bias


def _hide_keys(
    xp: Namespace,
    scores: Array,
    bias: Array | None,
    key_counts: Array | None,
    first_position: Array | int,
    window: tuple[int, int],
) -> Array | None:
    """The bias, with minus infinity for the keys that are past a count or outside a query's window."""
    queries, keys = scores.shape[2:]
    left, right = window
    hidden = [] if key_counts is None else [xp.arange(keys) >= key_counts.reshape(len(scores), 1, 1, 1)]
    if max(window) >= 0:
        ahead = xp.arange(keys) - (xp.arange(queries)[:, None] + first_position)
        hidden += [side > reach for side, reach in ((-ahead, left), (ahead, right)) if reach >= 0]
    for condition in hidden:
        bias = xp.where(condition, -np.inf, 0 if bias is None else bias).astype(scores.dtype, copy=False)
    return bias


def _softmax_or_zeros(xp: Namespace, scores: Array, bias: Array | None) -> Array:
    """A query from which the bias hides every key gets zeros, where a plain softmax would give NaN."""
    chances = softmax(xp, scores)
    if bias is not None and scores.size:
        xp.copyto(chances, 0, where=xp.atleast_1d(bias).max(axis=-1, keepdims=True) == -np.inf)
    return chances


@KERNELS.add("RotaryEmbedding", since=23)
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Array:
    heads = widen(x if x.ndim == 4 else split_heads(x, num_heads))
    if positions is not None:
        check_indices(xp, positions, len(cos))
        cos, sin = cos.take(positions, axis=0), sin.take(positions, axis=0)
    width = rotary_embedding_dim or heads.shape[3]
    if cos.ndim != 3 or cos.shape != sin.shape or not 2 * cos.shape[2] == width <= heads.shape[3]:
        raise ValueError(f"caches of shape {list(cos.shape)} cannot rotate {width} of {heads.shape[3]} elements")
    cos, sin = widen(cos)[:, None], widen(sin)[:, None]
    real = slice(0, width, 2) if interleaved else slice(width // 2)
    imaginary = slice(1, width, 2) if interleaved else slice(width // 2, width)
    y: Array = xp.empty(heads.shape, x.dtype)
    y[..., real] = heads[..., real] * cos - heads[..., imaginary] * sin
    y[..., imaginary] = heads[..., real] * sin + heads[..., imaginary] * cos
    y[..., width:] = heads[..., width:]
    return y if x.ndim == 4 else merge_heads(y)
