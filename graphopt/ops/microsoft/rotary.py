"""Rotary position embeddings."""

from typing import Any

import numpy as np

from graphopt.ir import Value
from graphopt.ops import Call
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import Float, Int64, floats, one_of, sizes
from graphopt.ops.microsoft.heads import count_to, size_of, static_size
from graphopt.ops.microsoft.shape_rules import like_input
from graphopt.rewrite import Ops, known, require


def _sample(rng: np.random.Generator) -> Call:
    batch, heads, length = sizes(rng, 3)
    x = floats(rng, *one_of(rng, (batch, length, heads * 8), (batch, heads, length, 8)))
    positions = rng.integers(0, 6, one_of(rng, (1,), (batch, length)))
    rotated = one_of(rng, None, 4, 8)
    cos, sin = floats(rng, 2, 10, one_of(rng, rotated or 8, 8) // 2)
    settings: dict[str, Any] = {
        "interleaved": one_of(rng, None, 1),
        "scale": one_of(rng, None, 2.0),
        "rotary_embedding_dim": rotated,
    }
    return Call(x, positions, cos, sin, num_heads=heads if rotated else one_of(rng, None, heads), **settings)


def _reflowed(op: Ops, table: Value, width: int) -> Value:
    """onnxruntime reads a table that is wider than the rotation as if its rows were just as wide as that."""
    rows = op.Shape(table, end=1)
    return op.Reshape(op.Slice(op.Reshape(table, [-1]), [0], op.Mul(rows, width)), [-1, width])


@MICROSOFT.operator(shapes=like_input, sample=_sample, opset=23)
def RotaryEmbedding(
    op: Ops,
    x: Float,
    position_ids: Int64,
    cos_cache: Float,
    sin_cache: Float,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Float:
    """Positions of rank 0 or 1 are that of the first token."""
    is_flat = known(x.rank, "the rank of the input") == 3
    require(num_heads or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    if known(position_ids.rank, "the rank of position_ids") < 2:
        length = size_of(op, x, 1 if is_flat else 2)
        positions = op.Add(count_to(op, length), position_ids)
        position_ids = op.Expand(positions, op.Concat(op.Shape(x, end=1), [1], axis=0))
    heads = None
    if is_flat:
        heads = num_heads if rotary_embedding_dim else static_size(x, 2) // (2 * static_size(cos_cache, 1))
    if rotary_embedding_dim and 2 * static_size(cos_cache, 1) != rotary_embedding_dim:
        cos_cache, sin_cache = (_reflowed(op, table, rotary_embedding_dim // 2) for table in (cos_cache, sin_cache))
    settings: dict[str, Any] = {
        "interleaved": int(interleaved == 1),
        "num_heads": heads,
        "rotary_embedding_dim": rotary_embedding_dim,
    }
    return op.node("RotaryEmbedding", x, cos_cache, sin_cache, position_ids, **settings).output
