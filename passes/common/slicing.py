"""What a Slice or a Split takes from its input, and how to build one, at any opset."""

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.ir import Node, Value
from graphopt.passes.common.axes import axis_of, normalized_axes, static_size
from graphopt.passes.common.neighbours import made_by
from graphopt.rewrite import Ops, known, require, setting

TO_THE_END = (1 << 63) - 1

MAX_PIECES = 1024
"""A rule that looks at all pieces of a Split, a Concat or a sequence for each one of them stops at this many."""


class SliceRange(NamedTuple):
    start: int
    end: int
    step: int

    def within(self, size: int) -> range:
        """The positions that it takes from an axis. Only for a positive step, where ONNX clamps as Python does."""
        require(self.step > 0, "it runs backwards")
        return range(size)[self.start : self.end : self.step]


WHOLE = SliceRange(0, TO_THE_END, 1)


def spans(node: Node) -> dict[int, SliceRange]:
    """What a Slice with constant operands takes from each axis that it names."""
    starts, ends = setting(node, "starts"), setting(node, "ends")
    axes = normalized_axes(setting(node, "axes") or range(len(starts)), node.operands[0].rank)
    steps = setting(node, "steps") or (1,) * len(starts)
    require(len(starts) == len(ends) == len(set(axes)) == len(steps), "it is ill-formed")
    return {axis: SliceRange(*span) for axis, *span in zip(axes, starts, ends, steps, strict=True)}


def sliced(op: Ops, value: Value, taken: dict[int, SliceRange]) -> Value:
    axes = sorted(taken)
    starts, ends, steps = ([getattr(taken[axis], part) for axis in axes] for part in ("start", "end", "step"))
    return op.Slice(value, starts=starts, ends=ends, axes=axes, steps=steps if set(steps) != {1} else None)


def split_into(op: Ops, value: Value, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    """The pieces of a value, of these sizes along one axis."""
    return (value,) if len(sizes) == 1 else op.node("Split", value, outputs=len(sizes), axis=axis, split=sizes).outputs


class Part(NamedTuple):
    """Some positions along one axis of a value."""

    source: Value
    axis: int
    positions: range


def part_of(value: Value) -> Part:
    """What a Split or a Slice takes, along one axis of known size."""
    node = known(made_by(value, "Split", "Slice"), "a Split or Slice")
    source = node.operands[0]
    if node.op == "Split":
        return Part(source, axis_of(node), positions_among(node.outputs, value, axis_of(node)))
    taken = {axis: span for axis, span in spans(node).items() if span != WHOLE}
    require(len(taken) == 1, "it does not slice exactly one axis")
    ((axis, span),) = taken.items()
    return Part(source, axis, span.within(static_size(source, axis)))


def single_range(node: Node) -> tuple[int, range]:
    """The axis and the positions of a Slice that takes one unbroken run."""
    _, axis, positions = part_of(node.output)
    require(positions.step == 1, "it has a step")
    return axis, positions


def positions_among(pieces: Sequence[Value], piece: Value, axis: int) -> range:
    """Where one of the outputs of a Split, or of the inputs of a Concat, lies in the whole."""
    start = sum(static_size(earlier, axis) for earlier in pieces[: pieces.index(piece)])
    return range(start, start + static_size(piece, axis))
