"""GroupQueryAttention from the standard Attention with a cache, and from the rotations before it."""

from typing import Any

from graphopt.ir import DType, Node, Value
from graphopt.ops.microsoft.group_query_attention import GroupQueryAttention
from graphopt.passes.common.axes import static_size
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type, size_of
from graphopt.rewrite import Match, Ops, P, known, require
from graphopt.targets.onnxruntime.options import GROUP_QUERY, optional_rule

_UNDERSTOOD = {"scale", "softcap", "q_num_heads", "kv_num_heads"}

q, k, v, mask, past_k, past_v = map(P.var, ("q", "k", "v", "mask", "past_key", "past_value"))


def _shared_row(table: Value) -> Value | None:
    """The angles by position, if they are the same for the whole batch."""
    if (node := made_by(table, "Expand")) and (node.operands[0].shape or ())[1:] == known(table.shape)[1:]:
        table = node.operands[0]
    return table if table.rank == 3 and known(table.shape)[0] == 1 else None


def _rotations(queries: Value, keys: Value, size: int) -> tuple[Node, Node] | None:
    """Those of queries and keys, if they turn whole heads alike, and in a way that the kernel can."""
    first, second = made_by(queries, "RotaryEmbedding"), made_by(keys, "RotaryEmbedding")
    if not (first and second and queries.sole_user and keys.sole_user and size % 16 == 0):
        return None
    alike = first.inputs[1:] == second.inputs[1:] and first.get("interleaved") == second.get("interleaved")
    whole = all(table.shape and table.shape[-1] == size // 2 for table in first.operands[1:])
    return (first, second) if alike and whole and len(first.inputs) == 3 else None


@optional_rule(P.Attention(q, k, v, mask, past_k, past_v), GROUP_QUERY, exact=False, grows=True, trust_shape=True)
def fuse_group_query_attention(m: Match, op: Ops) -> tuple[Value, ...]:
    """Attention with a cache is GroupQueryAttention, with the mask as its bias. On a CPU that is slower."""
    node, queries, keys, bias = m.root, m[q], m[k], m[mask]
    require_fusable_type(queries)
    require(node.attributes.keys() <= _UNDERSTOOD and len(node.outputs) == 3, "it has other settings or outputs")
    require(queries.rank == 3 and bias.rank == 4 and bias.dtype is queries.dtype, "the heads or the mask are unfit")
    size = static_size(m[past_k], 3)
    require(size % 8 == 0 and size == static_size(m[past_v], 3), "the kernel takes no heads of this size")
    require(known(queries.shape)[1] == known(keys.shape)[1], "there may be more new keys than queries")
    total, length = size_of(op, bias, 3), size_of(op, bias, 2)
    tables: list[Value | None] = [None, None]
    settings: dict[str, Any] = {name: node.attributes.get(name) for name in ("scale", "softcap")}
    if (pair := _rotations(queries, keys, size)) and all(rows := [_shared_row(x) for x in pair[0].operands[1:]]):
        # The kernel finds the angles of a token at its place in the cache.
        pads = op.Concat(op.Sub(total, length), [0, 0, 0], axis=0)
        tables = [op.Pad(op.Squeeze(known(row), axes=[0]), pads) for row in rows]
        queries, keys = (rotation.operands[0] for rotation in pair)
        settings |= {"do_rotary": 1, "rotary_interleaved": pair[0].get("interleaved")}
    count = op.Cast(total, to=DType.INT32)
    lengths = op.Expand(op.Sub(count, 1), size_of(op, queries, 0))
    inputs = queries, keys, m[v], m[past_k], m[past_v], lengths, op.Squeeze(count, axes=[0]), *tables, None, bias
    heads = {"num_heads": node.get("q_num_heads"), "kv_num_heads": node.get("kv_num_heads")}
    return op.node(GroupQueryAttention, *inputs, outputs=3, causal=0, **heads, **settings).outputs
