"""Concat and Split."""

from itertools import groupby

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.common.axes import normalized_axes, static_size
from graphopt.passes.common.slicing import SliceRange, single_range, sliced
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

x = P.var("x")
concat = P.Concat()


def _axis(node: Node) -> int:
    """Unlike `axis_of` it never declines: two nodes may agree on a negative axis where the rank is not known."""
    axis: int = node.get("axis")
    rank = node.output.rank
    return axis % rank if rank else axis


def _joined(op: Ops, root: Node, parts: list[Value]) -> Value:
    require(parts != list(root.operands) or len(parts) == 1, "there is nothing to simplify")
    return parts[0] if len(parts) == 1 else op.like(root, *parts)


def _may_drop(concat: Node) -> bool:
    return len(concat.operands) == 1 or any(0 in (part.shape or ()) for part in concat.operands)


@rule(concat, when=_may_drop)
def drop_empty_concat_operands(m: Match, op: Ops) -> Value:
    """Leave empty operands out of a Concat, and bypass a Concat of one."""
    axis, parts = m[concat].axis, m[concat].inputs
    kept = [part for part in parts if not part.shape or part.shape[axis:][:1] != (0,)]
    return _joined(op, m.root, kept or [parts[0]])


def _is_nested(value: Value) -> bool:
    """Whether it comes from a Concat, only to go into another one on the same axis."""
    inner, outer = value.producer, value.sole_user
    if inner is None or outer is None or not inner.op == outer.op == "Concat" or inner.graph is not outer.graph:
        return False
    return _axis(inner) == _axis(outer) and outer.inputs.count(value) == 1


@rule(P.Concat(P.among(concat)))
def flatten_concats(m: Match, op: Ops) -> Value:
    """Take the operands of an inner Concat on the same axis into the outer one."""
    require(_is_nested(m[concat].output), "the inner Concat joins along another axis")
    require(not _is_nested(m.root.output), "the outermost Concat takes in the whole chain at once")
    parts, pending = [], list(m.root.operands[::-1])
    while pending:
        part = pending.pop()
        if part.producer is not None and _is_nested(part):
            pending += part.producer.operands[::-1]
        else:
            parts.append(part)
    return _joined(op, m.root, parts)


def _may_join(concat: Node) -> bool:
    return len(concat.operands) == 1 or len([part for part in concat.operands if part.constant is not None]) > 1


@rule(concat, when=_may_join)
def join_concat_constants(m: Match, op: Ops) -> Value:
    """Neighbouring constant operands of a Concat are one constant."""
    parts: list[Value] = []
    for constant, group in groupby(m[concat].inputs, lambda part: part.constant is not None):
        run = list(group)
        if constant and len(run) > 1:
            try:
                run = [op.constant(np.concatenate([known(part.array) for part in run], m[concat].axis))]
            except ValueError:
                raise Skip("it is ill-formed") from None
        parts += run
    return _joined(op, m.root, parts)


cut = P.op({"Split", "Slice"})


@rule(P.Concat(P.among(cut)), shared=True)
def rejoin_pieces(m: Match, op: Ops) -> Value:
    """Replace a Concat of all of a Split's outputs, or of adjacent Slices, with their source."""
    require(m[cut].output is m.root.inputs[0], "it is not the first piece")
    parts, first = m.root.operands, m[cut].node
    if first.op == "Split":
        require(parts == first.outputs and _axis(first) == _axis(m.root), "it does not undo the Split")
        return first.operands[0]
    nodes = [known(part.producer) for part in parts]
    require(all(node.op == "Slice" and node.inputs[0] is first.inputs[0] for node in nodes), "they are not siblings")
    source, axis, start = first.operands[0], _axis(m.root), single_range(first)[1].start
    end = start
    for node in nodes:
        sliced_axis, taken = single_range(node)
        require(sliced_axis == axis and taken and taken.start == end, "they are not neighbours")
        end = taken.stop
    return (
        source
        if (start, end) == (0, static_size(source, axis))
        else sliced(op, source, {axis: SliceRange(start, end, 1)})
    )


split = P.Split(x)


@rule(split)
def remove_single_split(m: Match, op: Ops) -> Value:
    """Remove a Split into one piece."""
    require(len(m.root.outputs) == 1, "it has several pieces")
    return m[x]


@rule(P.Split(concat), shared=True)
def cancel_concat(m: Match, op: Ops) -> tuple[Value, ...]:
    """A Split that cuts where a Concat joined gives back its operands."""
    axes = normalized_axes([m.root.get("axis"), m[concat].axis], m[concat].output.rank)
    shapes = [known(part.shape, "the shape") for part in m[concat].inputs]
    require(axes[0] == axes[1] and shapes == [piece.shape for piece in m.root.outputs], "it cuts elsewhere")
    return m[concat].inputs


RULES = [
    drop_empty_concat_operands,
    flatten_concats,
    join_concat_constants,
    rejoin_pieces,
    remove_single_split,
    cancel_concat,
]
