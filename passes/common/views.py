"""Views: nodes that only change the shape, and how to build the simplest one."""

from graphopt.ir import DType, Node, Shape, Value, dims
from graphopt.ops import Trait, operators_with
from graphopt.rewrite import Ops, Skip, known, require

VIEW = frozenset({*operators_with(Trait.RESHAPING), "Transpose", "Expand", "Gather", "Slice", "Tile"})
"""The operators that `is_view` may hold for."""
_RESHAPING = Trait.RESHAPING  # before Python 3.12, looking up a member is slow


def is_view(node: Node) -> bool:
    """Whether the result has exactly the first input's elements, in the same order."""
    if _RESHAPING in node.traits:
        return True
    if node.op not in VIEW:
        return False
    before, after = node.operands[0].shape, node.output.shape
    if before is None or after is None or (before != after and 1 not in before + after):
        return False
    if without_ones(before) != without_ones(after):
        return False
    if node.op == "Transpose":
        moved = [axis for axis in node.get("perm", range(len(before))[::-1]) if before[axis] != 1]
        return moved == sorted(moved)
    if node.op == "Gather":
        size, indices = before[node.get("axis")], node.operands[1].ints
        if indices is None or size != len(indices):
            return False
        return all(index in (place, place - len(indices)) for place, index in enumerate(indices))
    if node.op == "Slice":
        steps = node.input(4)
        return steps is None or (steps.ints is not None and all(step == 1 for step in steps.ints))
    return before == after[len(after) - len(before) :]


def before_views(value: Value) -> Value:
    """The same elements, before any change of shape."""
    while (node := value.producer) is not None and _RESHAPING in node.traits:
        value = node.operands[0]
    return value


def without_ones(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])


def constant_target(before: Shape | None, after: Shape) -> list[int] | None:
    """A Reshape target (with allowzero=0) that gives `after` at every size, 0 and 1 included."""
    target = []
    for axis, size in enumerate(after):
        copied = before is not None and axis < len(before) and before[axis] == size
        target.append(size if isinstance(size, int) and size > 0 else 0 if copied else -1)
    if -1 not in target:
        return target
    # The runtime finds -1 by dividing by the other sizes, which must then not be 0.
    others = [size for size, entry in zip(after, target, strict=True) if entry != -1]
    return target if target.count(-1) == 1 and all(dims.lower_bound(size) > 0 for size in others) else None


def reshape(op: Ops, value: Value, shape: Shape) -> Value:
    """`value` under another shape, by at most one node whose other operands are constant. Declines if there is none."""
    before = value.shape
    if before == shape:
        return value
    if before is not None:
        if (axes := _extra_ones(before, shape)) is not None:
            return op.Unsqueeze(value, axes=axes)
        if (axes := _extra_ones(shape, before)) is not None:
            return op.Squeeze(value, axes=axes)
    if (target := constant_target(before, shape)) is not None:
        return op.Reshape(value, op.constant(target, DType.INT64))
    require(before is not None, "the input's shape is not known")
    return _reshape_by_other_means(op, value, known(before), shape)


def _reshape_by_other_means(op: Ops, value: Value, before: Shape, shape: Shape) -> Value:
    if len(shape) == 2:
        for axis in range(len(before) + 1):
            if (dims.product(before[:axis]), dims.product(before[axis:])) == shape:
                return op.Flatten(value, axis=axis)
    if len(before) == len(shape) and without_ones(before) == without_ones(shape):
        ones = (axis for axis, size in enumerate(before) if size == 1)
        others = (axis for axis, size in enumerate(before) if size != 1)
        return op.Transpose(value, perm=[next(ones if size == 1 else others) for size in shape])
    raise Skip("no constant target gives that shape")


def _extra_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that `long` has beyond `short`, if that is all that differs."""
    axes, position = [], 0
    for axis, size in enumerate(long):
        if position < len(short) and short[position] == size:
            position += 1
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return axes if position == len(short) else None
