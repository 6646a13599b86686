"""Slices: chains of them, siblings, and those that undo a Concat."""

from itertools import accumulate

from graphopt.ir import Node, Value
from graphopt.passes.common.axes import normalized_axes, static_size
from graphopt.passes.common.slicing import (
    MAX_PIECES,
    TO_THE_END,
    WHOLE,
    SliceRange,
    single_range,
    sliced,
    spans,
    split_into,
)
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

x = P.var("x")
inner = P.Slice(x)


@rule(inner)
def remove_whole_slice(m: Match, op: Ops) -> Value:
    """Remove a Slice from the start to the end, whatever the shape."""
    require(all(span == WHOLE for span in spans(m.root).values()), "it may leave something out")
    return m[x]


@rule(P.Slice(inner), shared=True)
def merge_slices(m: Match, op: Ops) -> Value:
    """Two Slices are one, where that holds at every size."""
    taken = spans(m[inner].node)
    for axis, second in spans(m.root).items():
        first = taken.get(axis, WHOLE)
        taken[axis] = second if first == WHOLE else first if second == WHOLE else _compose(first, second, m[x], axis)
    return sliced(op, m[x], taken)


def _compose(first: SliceRange, second: SliceRange, source: Value, axis: int) -> SliceRange:
    require(first.step > 0 and second.step > 0, "one runs backwards")
    trims = all(
        span.step == 1 and span.start >= 0 and (span.end < 0 or span.end == TO_THE_END) for span in (first, second)
    )
    if trims:  # each takes something off either end, whatever the size
        off_the_end = min(first.end, 0) + min(second.end, 0)
        return SliceRange(min(first.start + second.start, TO_THE_END), max(off_the_end, -TO_THE_END) or TO_THE_END, 1)
    from_the_front = min(first.start, first.end, second.start, second.end) >= 0
    positions = first.within(TO_THE_END if from_the_front else static_size(source, axis))
    positions = positions[second.start : second.end : second.step]
    return SliceRange(*(min(number, TO_THE_END) for number in (positions.start, positions.stop, positions.step)))


concat = P.Concat()


@rule(P.Slice(concat), shared=True)
def slice_from_concat(m: Match, op: Ops) -> Value:
    """A Slice that stays within one operand of a Concat reads that operand."""
    require(len(m[concat].node.inputs) <= MAX_PIECES, "the Concat has very many operands")
    axis, taken = single_range(m.root)
    require(normalized_axes([m[concat].axis], m.root.output.rank) == (axis,), "it cuts another axis")
    sizes = [static_size(part, axis) for part in m[concat].inputs]
    for part, size, end in zip(m[concat].inputs, sizes, accumulate(sizes), strict=True):
        start = end - size
        if start <= taken.start < taken.stop <= end:
            span = SliceRange(taken.start - start, taken.stop - start, 1)
            return part if len(taken) == size else sliced(op, part, {axis: span})
    raise Skip("it spans several operands")


@rule(inner)
def slices_to_split(m: Match, op: Ops) -> dict[Value, Value]:
    """Slices that divide an axis among them are one Split."""
    require(1 < len(m[x].users) <= MAX_PIECES, "it has no siblings")
    axis, first = single_range(m.root)
    require(first.start == 0 and first, "it is not the first piece")
    pieces: dict[int, tuple[Node, range]] = {}
    for user in m[x].users:
        if user.op == "Slice" and user.graph is m.root.graph and user.operands[0] is m[x]:
            try:
                other_axis, taken = single_range(user)
            except Skip:
                continue
            if other_axis == axis and taken:
                pieces.setdefault(taken.start, (user, taken))
    chain = [(m.root, first)]
    while following := pieces.get(chain[-1][1].stop):
        chain.append(following)
    require(len(chain) > 1 and chain[-1][1].stop == static_size(m[x], axis), "the pieces do not cover the axis")
    split = split_into(op, m[x], axis, [len(taken) for _, taken in chain])
    return {node.output: new for (node, _), new in zip(chain, split, strict=True)}


squeeze = P.Squeeze(inner)


@rule(squeeze)
def squeezed_slice_to_gather(m: Match, op: Ops) -> Value:
    """Slicing out one position and squeezing its axis is a Gather."""
    axis, taken = single_range(m[inner].node)
    squeezed = normalized_axes(known(m[squeeze].axes, "the axes"), m[x].rank)
    require(len(taken) == 1 and squeezed == (axis,), "it keeps the axis, or drops others")
    # Gather copies run by run, which is slow for single elements far apart.
    require(axis < known(m[x].rank) - 1 or axis == 0, "it cuts the last axis")
    return op.Gather(m[x], taken.start, axis=axis)


RULES = [remove_whole_slice, merge_slices, slice_from_concat, slices_to_split, squeezed_slice_to_gather]
