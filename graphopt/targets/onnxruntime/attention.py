"""MultiHeadAttention from the formula, with the mask as its bias.

In onnxruntime 1.32 that kernel takes empty inputs, and treats a query that sees no key as a plain Softmax does. The
standard Attention does neither.
"""

import functools

from graphopt.ir import Dim, Value
from graphopt.ops.microsoft.attention import MultiHeadAttention
from graphopt.passes.common.axes import padded, static_size
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import before_views
from graphopt.passes.fusions.assumptions import SizeAssumptions, assuming_rule
from graphopt.passes.fusions.attention import ATTENTION, SWAP_HEADS, by_head, read_attention, wide_softmax
from graphopt.passes.fusions.attention_heads import packed_heads
from graphopt.passes.fusions.scalar_arithmetic import size_of
from graphopt.rewrite import Match, Ops, Skip, known, require


def _check_sizes(queries: Value, keys: Value, values: Value, trust: SizeAssumptions) -> None:
    require(queries.rank in (3, 4) and queries.rank == keys.rank == values.rank, "the ranks are not all 3 or all 4")
    q, k, v = map(by_head, (queries, keys, values))
    require(trust.same(q[0], k[0]) and trust.same(q[0], v[0]), "the batch may be broadcast")
    require(q[1] == k[1] == v[1], "the heads may be broadcast")
    require(trust.same(k[2], v[2]), "the mask may stretch a single key over several values")
    require(all(isinstance(size, int) and size > 0 for size in (q[1], q[3], v[3])), "the heads are of unknown size")
    require(q[3] == k[3], "queries and keys may differ in size")
    require(_is_several(q[0] * q[1]), "onnxruntime would run a single head on a single thread")


def _is_several(count: Dim) -> bool:
    return count > 1 if isinstance(count, int) else all(factor > 1 for _, factor in count.terms)


def _pack(op: Ops, queries: Value, keys: Value, values: Value, trust: SizeAssumptions) -> list[Value]:
    """As (batch, position, heads * features). Keys and values that come by head, as from a cache, stay so."""
    if queries.rank == 3:
        return [queries, keys, values]
    heads = static_size(queries, 1)
    packed = packed_heads(op, queries, heads)
    try:
        return [packed, packed_heads(op, keys, heads), packed_heads(op, values, heads)]
    except Skip:
        require(not made_by(before_views(keys), "Expand", "Tile"), "the heads are repeated, which other forms avoid")
        require(not (trust.regular and op.opset >= 23), "the standard Attention takes in the cache too")
        return [packed, keys, values]


def _bias(op: Ops, mask: Value, qkv: list[Value], heads: int, trust: SizeAssumptions) -> Value:
    """The mask with four axes. The kernel broadcasts it over the batch and the heads, but not over queries or keys."""
    shape = known(mask.shape, "the mask's shape")
    if len(shape) < 4:
        mask = op.Unsqueeze(mask, axes=list(range(4 - len(shape))))
    shape = padded(shape, 4)
    sources = (qkv[0], 1), (qkv[2], 1 if qkv[2].rank == 3 else 2)
    full = [known(source.shape)[axis] for source, axis in sources]
    # Too many keys are an error either way, since the values must match them.
    require(trust.fits(shape[1], heads) and trust.fits(shape[2], full[0]), "the mask may enlarge the scores")
    if all(map(trust.same, shape[2:], full)):
        return mask
    return op.Expand(mask, op.Concat(*(size_of(op, source, axis) for source, axis in sources), axis=0))


@assuming_rule(ATTENTION, opset=0, grows=True)
def fuse_multi_head_attention(m: Match, op: Ops, trust: SizeAssumptions) -> Value:
    """`Softmax(Q @ K' * scale + mask) @ V` is MultiHeadAttention."""
    require(wide_softmax not in m, "the Softmax has a type of its own")
    found, keys, values = read_attention(m, op, trust)
    require(found.softcap is None, "the kernel has no soft cap")
    _check_sizes(found.queries, keys, values, trust)
    has_heads = values.rank == 4
    heads = static_size(values, 1) if has_heads else 1
    qkv, bias = _pack(op, found.queries, keys, values, trust), None
    if found.terms:
        mask = functools.reduce(op.Add, found.terms)
        require(known(mask.rank, "the mask's rank") <= known(values.rank), "the mask adds an axis")
        if not has_heads and mask.rank == 3:
            mask = op.Unsqueeze(mask, axes=[1])
        bias = _bias(op, mask, qkv, heads, trust)
        if not trust.fits(known(bias.shape)[0], known(qkv[0].shape)[0]):  # the mask may bring the batch
            batch = size_of(op, mask, 0)
            qkv = [op.Expand(x, op.Concat(batch, [1] * (known(x.rank) - 1), axis=0)) for x in qkv]
    result = op.node(MultiHeadAttention, *qkv, None, None, bias, num_heads=heads, scale=found.scale).output
    if not has_heads:
        return result
    return op.Transpose(op.Reshape(result, [0, 0, heads, static_size(values, 3)]), perm=SWAP_HEADS)
