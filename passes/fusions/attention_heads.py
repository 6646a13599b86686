"""Attention on (batch, position, heads * features), which needs no Reshape or Transpose around it."""

from graphopt.ir import Dim, Value, dims
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.slicing import part_of
from graphopt.passes.common.views import before_views, reshape
from graphopt.passes.fusions.attention import POSITIONS_FIRST, SWAP_HEADS
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

_STACKED_FIRST = (2, 0, 3, 1, 4)
"""From (batch, position, 3, head, feature), as one projection gives queries, keys and values, to a stack of three."""


def _number(size: Dim) -> int:
    if not isinstance(size, int):
        raise Skip("the number or the size of the heads is not known")
    return size


def _transposed(value: Value, order: tuple[int, ...]) -> Value | None:
    node = made_by(value, "Transpose")
    return node.operands[0] if node and node.get("perm") == order else None


def _agree(found: Dim, wanted: Dim, other_found: Dim, other_wanted: Dim) -> bool:
    """Where one size agrees, so does the other. But a Reshape of nothing may give that any number."""
    is_forced = other_found == other_wanted or not isinstance(other_wanted, int) or dims.lower_bound(wanted) > 0
    return found == wanted and is_forced


def _with_three_axes(op: Ops, value: Value, first: Dim, second: Dim, width: int) -> Value:
    whole = before_views(value)
    shape = whole.shape or ()
    if shape[2:] == (width,) and (
        _agree(shape[0], first, shape[1], second) or _agree(shape[1], second, shape[0], first)
    ):
        return whole
    return reshape(op, value, (first, second, width))


def _from_stack(op: Ops, value: Value, width: int) -> Value | None:
    """One of the queries, keys and values, out of the projection that made all three."""
    piece = before_views(value)
    node = made_by(piece, "Gather", "Split", "Slice")
    joined = _transposed(node.operands[0], _STACKED_FIRST) if node else None
    if node is None or joined is None:
        return None
    count, *shape = known(node.operands[0].shape, "the shape")
    require(tuple(shape) == value.shape, "it takes more than one of the stack")
    if node.op == "Gather":
        require(node.get("axis") == 0 and node.operands[1].shape in ((), (1,)), "it gathers along another axis")
        index = known(node.operands[1].ints, "the index")[0] % _number(count)
    else:
        part = part_of(piece)
        require(part.axis == 0 and len(part.positions) == 1, "it cuts along another axis")
        index = part.positions[0]
    whole = _with_three_axes(op, joined, shape[0], shape[2], _number(count) * width)
    return op.Slice(whole, starts=[index * width], ends=[(index + 1) * width], axes=[2])


def packed_heads(op: Ops, value: Value, heads: int) -> Value:
    """The same as (batch, position, heads * features), if the graph splits it into heads from there."""
    batch, _, length, features = known(value.shape, "the shape")
    width = heads * _number(features)
    if split := _transposed(value, SWAP_HEADS):
        return _with_three_axes(op, split, batch, length, width)
    if (rotation := made_by(value, "RotaryEmbedding")) and value.sole_user:
        require(not made_by(rotation.operands[0], "RotaryEmbedding"), "it is rotated twice")
        return op.like(rotation, packed_heads(op, rotation.operands[0], heads), *rotation.inputs[1:], num_heads=heads)
    if heads == 1:  # its Transpose moves nothing, and is gone
        return _with_three_axes(op, value, batch, length, width)
    if (piece := _from_stack(op, value, width)) is not None:
        return piece
    merged = _transposed(before_views(value), (1, 0, 2))  # nn.MultiheadAttention has the positions first
    if merged and merged.shape == (length, batch * heads, features):
        return op.Transpose(_with_three_axes(op, merged, length, batch, width), perm=[1, 0, 2])
    source, axis, positions = part_of(value)
    require(axis == 1 and positions.step == 1 and _transposed(source, SWAP_HEADS), "it is not split into heads here")
    whole, start = packed_heads(op, source, _number(known(source.shape)[1])), positions.start * _number(features)
    return op.Slice(whole, starts=[start], ends=[start + width], axes=[2])


attention = P.Attention()


@rule(P.Transpose(attention.shared()), opset=23, exact=False)
def pack_attention_heads(m: Match, op: Ops) -> dict[Value, Value]:
    """Attention splits (batch, position, features) into heads itself, and merges them again."""
    node, order = m[attention].node, m.root.get("perm")
    require(order in (SWAP_HEADS, POSITIONS_FIRST), "the Transpose does not bring the heads together")
    require(node.output.sole_user is m.root and node.graph is m.root.graph, "the heads have other readers")
    require(not any(value.omitted for value in node.outputs), "it leaves out an output")
    _, heads, _, features = known(node.output.shape, "the shape")
    require(features != 0, "a size of 0 in the Reshape would copy an axis")
    counts = [_number(heads), *[_number(known(node.operands[1].shape, "the shape")[1])] * 2]
    packed = [packed_heads(op, value, count) for value, count in zip(node.operands, counts, strict=False)]
    settings = {**node.attributes, "q_num_heads": counts[0], "kv_num_heads": counts[1]}
    result, *others = op.node("Attention", *packed, *node.inputs[3:], outputs=len(node.outputs), **settings).outputs
    if order == POSITIONS_FIRST:
        result = op.Transpose(result, perm=[1, 0, 2])
    result = op.Reshape(result, [0, 0, counts[0], _number(features)])
    return {m.root.output: result, **dict(zip(node.outputs[1:], others, strict=True))}


RULES = [pack_attention_heads]
