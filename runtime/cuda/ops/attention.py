"""Attention, as two products around one kernel. Like the shared kernel, it computes in float32 at least."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphopt.ir import DType, Node
from graphopt.runtime.cuda.gpu import NULL, DeviceArray, Gpu
from graphopt.runtime.cuda.matmul import matmul
from graphopt.runtime.cuda.namespace import KernelNamespace
from graphopt.runtime.cuda.ops.registry import tuned
from graphopt.runtime.cuda.source import struct_of
from graphopt.runtime.kernels.attention import merge_heads, split_heads
from graphopt.runtime.kernels.support import compute_type, widen
from graphopt.runtime.registry import Step
from graphopt.runtime.strides import Ints, broadcast_strides


def _is_plain(node: Node) -> bool:
    dtype = node.operands[0].dtype
    if not dtype.is_float or any(value and value.dtype is not dtype for value in (*node.inputs[:3], *node.inputs[4:6])):
        return False
    if node.input(6) or bool(node.input(4)) != bool(node.input(5)) or any(value.users for value in node.outputs[3:]):
        return False
    windowed = max(node.get("left_window_size", -1), node.get("right_window_size", -1)) >= 0
    return not (
        windowed or node.get("softcap") or node.get("scale") == 0 or node.get("softmax_precision") == DType.DOUBLE
    )


def _fits(q: DeviceArray, k: DeviceArray, v: DeviceArray) -> bool:
    if (q.ndim, k.ndim, v.ndim) != (4, 4, 4) or not (q.size and k.size and v.size):
        return False
    return bool(k.shape[:3] == v.shape[:3] and q.shape[0] == k.shape[0] and not q.shape[1] % k.shape[1])


def _covers(mask: Ints, scores: Ints) -> bool:
    sizes = zip(reversed(mask), reversed(scores), strict=False)
    return len(mask) <= 4 and mask[-1:] == scores[-1:] and all(own in (1, wanted) for own, wanted in sizes)


@tuned("Attention")
def bind_attention(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    if not _is_plain(node):
        return None
    dtype = compute_type(node.operands[0].dtype.numpy)
    kernel, concatenate = gpu.kernel("attention", "attention_softmax", dtype), KernelNamespace(gpu, node).concatenate
    scale, is_causal, query_heads, key_heads = map(node.get, ("scale", "is_causal", "q_num_heads", "kv_num_heads"))

    def step(*inputs: Any) -> Any:
        operands: tuple[DeviceArray, ...] = (*inputs, None, None, None)
        q, k, v, mask, past_k, past_v = operands[:6]
        is_packed, first_position = q.ndim == 3, 0
        if is_packed:
            q, k, v = split_heads(q, query_heads), split_heads(k, key_heads), split_heads(v, key_heads)
        if not _fits(q, k, v):
            return shared(*inputs)
        if past_k is not None:
            k, v, first_position = concatenate([past_k, k], 2), concatenate([past_v, v], 2), past_k.shape[2]
        (batch, heads, queries, size), keys = q.shape, k.shape[2]
        shape = batch, heads, queries, keys
        if mask is not None and not _covers(mask.shape, shape):
            return shared(*inputs)

        masks = NULL, NULL
        strides: Ints = (0, 0, 0, 0)
        if mask is not None:
            mask = mask if mask.dtype == bool else mask.astype(dtype, copy=False)
            masks = (NULL, mask) if mask.dtype == bool else (mask, NULL)
            strides = broadcast_strides(mask.shape, mask.strides, mask.itemsize, shape)
        # The query heads that share a key head become more rows of one product.
        grouped = widen(q).reshape(batch, k.shape[1], -1, size)
        scores = matmul(gpu, grouped, widen(k).swapaxes(2, 3), 1 / math.sqrt(size) if scale is None else scale)
        rows, sizes = scores.size // keys, struct_of([*shape[1:], *strides, first_position, is_causal], np.int64)
        gpu.for_rows(kernel, rows, gpu.team_for(rows, keys), scores, *masks, sizes)
        y = matmul(gpu, scores, widen(v)).reshape(batch, heads, queries, -1).astype(q.dtype, copy=False)
        return merge_heads(y) if is_packed else y, k, v

    return step
