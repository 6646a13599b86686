"""Fuses the scale, grouped heads and the KV cache into an Attention node."""

import math

from graphopt.ir import Value
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import before_views
from graphopt.passes.fusions.assumptions import SizeAssumptions, assuming_rule
from graphopt.passes.fusions.attention import unscaled
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

attention = P.Attention()


@rule(attention, opset=23, exact=False)
def absorb_attention_scale(m: Match, op: Ops) -> tuple[Value, ...]:
    """A scalar factor on the queries or the keys is Attention's `scale`."""
    node = m.root
    queries, first = unscaled(node.operands[0])
    keys, second = unscaled(node.operands[1]) if len(node.outputs) == 1 else (node.operands[1], 1.0)
    require(first * second != 1, "neither is scaled")
    require_fusable_type(queries)
    require(node.input(4) is None or second == 1, "the cached keys are not scaled")
    require(queries is not node.input(2) and keys.shape == node.operands[1].shape, "the factor has another use")
    scale = node.get("scale")
    if scale is None:
        shape = known(queries.shape, "the shape")
        width = shape[-1] if len(shape) == 4 else shape[-1] // node.get("q_num_heads")
        if not isinstance(width, int) or not width:
            raise Skip("the default scale is not known")
        scale = 1 / math.sqrt(width)
    settings = {**node.attributes, "scale": scale * first * second}
    return op.node("Attention", queries, keys, *node.inputs[2:], outputs=len(node.outputs), **settings).outputs


def _unrepeated(op: Ops, value: Value, trust: SizeAssumptions) -> Value:
    """The heads before each was repeated for its group of queries."""
    view = known(made_by(value, "Reshape"), "a Reshape that merges the copies into the heads")
    copying = known(made_by(view.operands[0], "Expand", "Tile"), "a repetition")
    source = copying.operands[0]
    single, copies, merged = (known(item.shape, "the shape") for item in (source, copying.output, value))
    require(len(single) == len(copies) == 5 and len(merged) == 4, "the ranks are others")
    require(single[2] == 1 and single[1] == copies[1], "it is not each head that is repeated")
    # A single key that is stretched weighs as much as its copies, so only the length is ever assumed.
    same_length = trust.same(single[3], copies[3]) if copying.op == "Expand" else single[3] == copies[3]
    require(same_length and (single[0], single[4]) == (copies[0], copies[4]), "other axes may be repeated too")
    require((copies[1] * copies[2], copies[4]) == merged[1::2], "the Reshape changes the features")
    require(copies[0] == merged[0] or copies[3] == merged[2], "the Reshape may mix the batch and the positions")
    shape = (*single[:2], *single[3:])
    return before_views(source) if before_views(source).shape == shape else op.Squeeze(source, axes=[2])


q, k, v, mask = P.var("q"), P.var("k"), P.var("v"), P.var("mask")


@assuming_rule(P.Attention(q, P.Reshape().shared(), P.Reshape().shared(), P.maybe(mask)))
def share_attention_heads(m: Match, op: Ops, trust: SizeAssumptions) -> Value:
    """Grouped-query attention: remove the repetition of key and value heads before Attention."""
    require(len(m.root.outputs) == 1, "it returns the repeated heads")
    keys, values = (_unrepeated(op, value, trust) for value in m.root.operands[1:3])
    require(known(keys.shape)[1] == known(values.shape)[1], "keys and values are grouped differently")
    return op.like(m.root, m[q], keys, values, m.get(mask), kv_num_heads=None, q_num_heads=None)


past_k, past_v = P.var("past_key"), P.var("past_value")
all_k, all_v = P.Concat(past_k, k), P.Concat(past_v, v)


@assuming_rule(P.Attention(q, all_k.shared(), all_v.shared(), P.maybe(mask)))
def absorb_attention_cache(m: Match, op: Ops, trust: SizeAssumptions) -> dict[Value, Value]:
    """Fuse the Concats that extend a KV cache into Attention's `past` and `present`."""
    node = m.root
    require(len(node.outputs) == 1 and m[k].rank == m[v].rank == 4, "it has a cache already, or packed heads")
    windowed = node.get("is_causal") or max(node.get("left_window_size", -1), node.get("right_window_size", -1)) >= 0
    require(not windowed, "a cache would shift the positions that its built-in mask counts from")
    for joined in (m[all_k], m[all_v]):
        require(joined.axis in (2, -2), "the cache does not grow along the positions")
        require(all(user is node or user.is_marker for user in joined.output.users), "the cache has other readers")
    require(m[all_k].node is not m[all_v].node and m[q] is not m[all_k].output, "one cache has two roles")
    new = known(m[k].shape)[2]
    require(new == known(m[v].shape)[2], "the new keys and values may differ in number")
    trust.require_filled(new)
    fused = op.node("Attention", m[q], m[k], m[v], m.get(mask), m[past_k], m[past_v], outputs=3, **node.attributes)
    return dict(zip((node.output, m[all_k].output, m[all_v].output), fused.outputs, strict=True))


RULES = [absorb_attention_scale, share_attention_heads, absorb_attention_cache]
