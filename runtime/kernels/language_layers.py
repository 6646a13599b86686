"""The other layers of language models: linear attention, causal convolution, and products with chosen experts."""

from __future__ import annotations

import math

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.activations import swish
from graphopt.runtime.kernels.attention import merge_heads, split_heads
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_TAKES_DECAY_AND_BETA = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@KERNELS.add("LinearAttention", since=27)
def linear_attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float,
    update_rule: str,
    wanted: tuple[bool, ...],
) -> tuple[Array, Array, Array | None]:
    if _TAKES_DECAY_AND_BETA.get(update_rule) != (decay is not None, beta is not None):
        raise ValueError(f"the update_rule {update_rule!r} is unknown, or does not go with the decay and beta given")
    heads = v_num_heads or kv_num_heads  # those of the state
    q, k = split_heads(widen(query), q_num_heads), split_heads(widen(key), kv_num_heads)
    v = split_heads(widen(value), heads)
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ValueError(f"{q_num_heads} query, {kv_num_heads} key and {heads} value heads cannot be grouped")
    if heads != kv_num_heads:
        q, k = (xp.repeat(x, heads // kv_num_heads, axis=1) for x in (q, k))
    batch, output_heads, length, key_size = q.shape
    if k.shape != (batch, heads, length, key_size) or v.shape[:3] != k.shape[:3]:
        raise ValueError("query, key and value must agree in batch and length, and the first two in head size")
    shape = (batch, heads, key_size, v.shape[3])
    if past_state is not None and past_state.shape != shape:
        raise ValueError(f"past_state must have the shape {list(shape)}, not {list(past_state.shape)}")
    state = xp.zeros(shape, q.dtype) if past_state is None else widen(past_state)
    state_type = (query if past_state is None else past_state).dtype
    kept = None if decay is None else xp.exp(split_heads(widen(decay), heads))
    rates = None if beta is None else widen(beta).swapaxes(1, 2)
    trajectory = xp.empty((batch, length, *shape[1:]), state_type) if any(wanted[2:]) else None

    q = q.reshape(batch, heads, output_heads // heads, length, key_size)
    y = xp.empty((*q.shape[:4], v.shape[3]), q.dtype)
    for t in range(length):
        written = v[:, :, t, None]
        if kept is not None:
            state = state * kept[:, :, t, :, None]
        if rates is not None:
            written = rates[:, :, t, None, None] * (written - k[:, :, t, None] @ state)
        state = state + k[:, :, t, :, None] * written
        y[:, :, :, t] = q[:, :, :, t] @ state
        if trajectory is not None:
            trajectory[:, t] = state
    y = y.reshape(batch, output_heads, length, v.shape[3]) * (scale or 1 / math.sqrt(max(key_size, 1)))
    return merge_heads(y).astype(query.dtype, copy=False), state.astype(state_type, copy=False), trajectory


@KERNELS.add("CausalConvWithState", since=27)
def causal_conv_with_state(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish"):
        raise ValueError(f"unknown activation {activation!r}")
    if x.ndim != 3 or weight.shape[:-1] != (x.shape[1], 1) or min(weight.shape[2], dilation) < 1:
        raise ValueError("the input must be (batch, channels, length), the weight (channels, 1, k), and dilation >= 1")
    batch, channels, length = x.shape
    history = (batch, channels, (weight.shape[2] - 1) * dilation)
    if past_state is not None and past_state.shape != history:
        raise ValueError(f"past_state must have the shape {list(history)}, not {list(past_state.shape)}")
    samples = xp.concatenate([xp.zeros(history, x.dtype) if past_state is None else past_state, x], axis=2)
    wide, weight = widen(samples), widen(weight)
    y = wide[..., :length] * weight[..., 0]
    for tap in range(1, weight.shape[2]):
        y += wide[..., tap * dilation : tap * dilation + length] * weight[..., tap]
    if bias is not None:
        y += widen(bias).reshape(channels, 1)
    if activation != "none":
        y = swish(xp, y)
    return y.astype(x.dtype, copy=False), samples[..., length:]


@KERNELS.add("GroupedMatMul", since=29)
def grouped_matmul(x: Array, weights: Array, choices: Array, bias: Array | None = None, *, transB: int) -> Array:
    """One product for each group that is chosen, over all the rows that chose it."""
    if (x.ndim, weights.ndim, choices.ndim) != (2, 3, 2) or len(choices) != len(x):
        raise ValueError("the input must be (M, K), the weights of rank 3, and group_indices (M, S)")
    if choices.size and not 0 <= choices.min() <= choices.max() < len(weights):
        raise IndexError(f"a group index is outside the {len(weights)} groups")
    weights = weights.swapaxes(1, 2) if transB else weights
    y = np.empty((*choices.shape, weights.shape[2]), x.dtype)
    for group in np.unique(choices):
        rows, places = np.nonzero(choices == group)
        product = widen(x[rows]) @ widen(weights[group])
        y[rows, places] = product if bias is None else product + widen(bias[group])
    return y
