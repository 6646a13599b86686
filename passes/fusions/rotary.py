"""RotaryEmbedding from the products of a head's halves with cosines and sines."""

import numpy as np

from graphopt.ir import Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.axes import normalized_axes, padded
from graphopt.passes.common.slicing import Part, part_of
from graphopt.passes.common.views import reshape
from graphopt.passes.fusions.assumptions import SizeAssumptions, assuming_rule
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type, scalar_in, size_of
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule, setting

_DEPTH = 8
_NODES_REPLACED = 6


def _half(op: Ops, table: Value, width: int, depth: int = _DEPTH) -> Value:
    """The first half of a table's last axis. Declines unless the second half provably repeats it."""
    shape, node = known(table.shape, "the table's shape"), table.producer
    require(shape[-1:] == (2 * width,) and depth, "the table is not as wide as a head")
    if (array := table.array) is not None:
        require(np.array_equal(array[..., :width], array[..., width:]), "the halves of the table differ")
        return op.Slice(table, starts=[0], ends=[width], axes=[-1])
    if node is None:
        raise Skip("the halves of the table may differ")
    last = len(shape) - 1
    if node.op == "Concat" and node.get("axis") in (-1, last) and node.inputs == node.inputs[:1] * 2:
        return node.operands[0]
    slot = int(node.op == "Mul" and scalar_in(node, 0) is not None)
    by_element = Trait.ELEMENTWISE in node.traits or (node.op == "Mul" and node.operands[1 - slot].shape in ((), (1,)))
    if by_element or _picks_rows(table):
        inputs = [*node.inputs]
        inputs[slot] = _half(op, node.operands[slot], width, depth - 1)
        return op.like(node, *inputs)
    require(node.op in (*operators_with(Trait.RESHAPING), "Expand"), "the halves of the table may differ")
    _half(op, node.operands[0], width, depth - 1)
    return op.Slice(table, starts=[0], ends=[width], axes=[-1])


def _picks_rows(table: Value) -> bool:
    """Whether its producer rearranges or selects along the other axes, and knows nothing of the last one's size."""
    node = known(table.producer)
    if node.op not in ("Gather", "Slice", "Unsqueeze", "Squeeze"):
        return False
    rank = known((table if node.op == "Unsqueeze" else node.operands[0]).rank, "the rank")
    axes = [node.get("axis")] if node.op == "Gather" else setting(node, "axes")
    return bool(axes) and rank - 1 not in normalized_axes(axes, rank)


def _source(first: Value, second: Value, *, interleaved: bool = False) -> tuple[Value, int]:
    """The value whose features the two share between them, and how many each has."""
    found = part_of(first), part_of(second)
    source = found[0].source
    require_fusable_type(source)
    require(source.rank == 4, "the rank is not 4")
    size = known(source.shape)[3]
    if not isinstance(size, int) or not size or size % 2:
        raise Skip("the size of a head is not a known even number")
    halves = (range(0, size, 2), range(1, size, 2)) if interleaved else (range(size // 2), range(size // 2, size))
    require(found == tuple(Part(source, 3, half) for half in halves), "they are not the two halves of one value")
    return source, size // 2


def _rotation(
    op: Ops, source: Value, cos: Value, sin: Value, trust: SizeAssumptions, *, interleaved: bool = False
) -> Value:
    shape = known(source.shape)
    table = padded(known(cos.shape, "the table's shape"), 4)
    require(cos.shape == sin.shape and table[3] * 2 == shape[3], "the tables do not have one entry for each pair")
    heads_first = table[1] == 1 and trust.same(table[2], shape[2])
    require(heads_first or (table[2] == 1 and trust.same(table[1], shape[1])), "the tables are not by position alone")
    require(trust.fits(table[0], shape[0]), "the tables may enlarge the batch")
    caches = [reshape(op, value, (table[0], table[2 if heads_first else 1], table[3])) for value in (cos, sin)]
    if table[0] != shape[0]:  # onnxruntime does not broadcast them
        batch = size_of(op, source, 0)
        caches = [op.Expand(value, op.Concat(batch, [1, 1], axis=0)) for value in caches]
    if heads_first:
        return op.RotaryEmbedding(source, *caches, interleaved=int(interleaved) or None)
    heads = shape[2]
    if not isinstance(heads, int) or not heads:
        raise Skip("the number of heads is not known")
    packed = reshape(op, source, (*shape[:2], heads * shape[3]))
    return reshape(
        op, op.RotaryEmbedding(packed, *caches, num_heads=heads, interleaved=int(interleaved) or None), shape
    )


def _require_gain(m: Match, op: Ops) -> None:
    """Preparing the tables pays once another rotation shares them."""
    shared = any(user not in m.nodes for user in m[cos].users)
    require(shared or len(op.staged) <= _NODES_REPLACED, "the tables would need more work than the operator saves")


x, cos, sin, first, second = P.var("x"), P.var("cos"), P.var("sin"), P.var("first"), P.var("second")
turned = P.Concat(-second, first)


@assuming_rule(x * cos + turned * sin, grows=True)
def fuse_rotary_embedding(m: Match, op: Ops, trust: SizeAssumptions) -> Value:
    """`x * cos + Concat(-x2, x1) * sin`, where each table repeats its first half, is RotaryEmbedding."""
    source, width = _source(m[first], m[second])
    require(source is m[x] and m[turned].axis in (-1, 3), "it does not swap the halves of x")
    result = _rotation(op, source, _half(op, m[cos], width), _half(op, m[sin], width), trust)
    _require_gain(m, op)
    return result


real, imaginary = first * cos - second * sin, second * cos + first * sin
halves = P.Concat(real, imaginary)
real_column, imaginary_column = P.op(Trait.RESHAPING, real), P.op(Trait.RESHAPING, imaginary)
pairs = P.Concat(real_column, imaginary_column)


@assuming_rule(halves | P.Reshape(pairs), grows=True)
def fuse_rotated_pairs(m: Match, op: Ops, trust: SizeAssumptions) -> Value:
    """`x1 * cos - x2 * sin` joined with `x2 * cos + x1 * sin`, by halves or interleaved, is RotaryEmbedding."""
    source, width = _source(m[first], m[second], interleaved=pairs in m)
    if pairs in m:
        column = (*known(m.value(real).shape, "the shape"), 1)
        stacked = m[pairs].axis in (-1, 4) and m[real_column].output.shape == m[imaginary_column].output.shape == column
        require(stacked and m.root.output.shape == (*column[:3], 2 * width), "the pairs are not interleaved again")
    else:
        require(m[halves].axis in (-1, 3), "the halves are joined along another axis")
    result = _rotation(op, source, m[cos], m[sin], trust, interleaved=pairs in m)
    _require_gain(m, op)
    return result


rotation = P.RotaryEmbedding(first, cos, sin)
partly_rotated = P.Concat(rotation, second)


@rule(partly_rotated, opset=23)
def absorb_unrotated_features(m: Match, op: Ops) -> Value:
    """Rotating the first features of each head and passing on the rest is `rotary_embedding_dim`."""
    head, tail = part_of(m[first]), part_of(m[second])
    source, width = head.source, len(head.positions)
    require(source.rank == 4 and m[partly_rotated].axis in (-1, 3), "the features are not the last of four axes")
    require(head == Part(source, 3, range(width)) and tail[:2] == head[:2], "they are not parts of one head")
    rest = tail.positions
    require(rest == range(width, width + len(rest)) and width + len(rest) == known(source.shape)[3], "a part is lost")
    return op.like(
        m[rotation].node, source, m[cos], m[sin], rotary_embedding_dim=m[rotation].rotary_embedding_dim or width
    )


RULES = [fuse_rotary_embedding, fuse_rotated_pairs, absorb_unrotated_features]
