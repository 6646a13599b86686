"""The sizes that a reshaping operator gives, computed without a tensor of that shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphopt.ir import Dim, DType, Node, Value, dims
from graphopt.ops.sizes import Size, product, vector
from graphopt.passes.common.axes import normalized_axes
from graphopt.rewrite import Ops, known, setting


def sizes_after(node: Node, op: Ops, given: Sequence[Size]) -> list[Size]:
    rank = known(node.output.rank, "the rank")
    if node.op == "Reshape":
        return _reshaped(node, op, given)
    if node.op == "Flatten":
        return [product(op, given[: node.get("axis")]), product(op, given[node.get("axis") :])]
    if node.op == "Squeeze":
        units = [axis for axis, size in enumerate(given) if size == 1]
        dropped = normalized_axes(setting(node, "axes") or units, len(given))
        return [size for axis, size in enumerate(given) if axis not in dropped]
    added, rest = normalized_axes(setting(node, "axes"), rank), iter(given)
    return [1 if axis in added else next(rest) for axis in range(rank)]


def entries(op: Ops, shape: Value) -> list[Size]:
    """The elements of an int64 vector."""
    contents = shape.contents or [dims.unknown()] * known(shape.static_shape, "the length of a shape")[0]
    return [item if isinstance(item, int) else op.Gather(shape, [slot]) for slot, item in enumerate(contents)]


def _reshaped(node: Node, op: Ops, given: Sequence[Size]) -> list[Size]:
    source, target = node.operands
    before, after = known(source.shape, "the shape"), known(node.output.shape, "the shape")
    stated: Sequence[Dim | None] = target.contents or [None] * len(after)
    sizes, open_axes = entries(op, target), []
    for axis, (wanted, entry) in enumerate(zip(after, stated, strict=True)):
        if isinstance(wanted, int) or wanted in before:
            sizes[axis] = wanted if isinstance(wanted, int) else given[before.index(wanted)]
            continue
        if not node.get("allowzero") and axis < len(before) and (entry is None or dims.may_equal(entry, 0)):
            size = vector(op, [sizes[axis]])
            sizes[axis] = op.Add(size, op.Mul(_is_zero(op, size), vector(op, [given[axis]])))
        if entry is None or dims.lower_bound(entry) < 0:
            open_axes.append(axis)
    if len(open_axes) == 1:
        axis = open_axes[0]
        if stated[axis] == -1:
            sizes[axis] = _ratio(op, given, [*sizes[:axis], *sizes[axis + 1 :]])
            return sizes
    if open_axes:  # at most one of them is -1, which makes the product negative
        rest = op.Sub([1], vector(op, [_ratio(op, given, sizes)]))
        for axis in open_axes:
            size = vector(op, [sizes[axis]])
            sizes[axis] = op.Add(size, op.Mul(_is_zero(op, op.Add(size, [1])), rest))
    return sizes


def _is_zero(op: Ops, size: Value) -> Value:
    return op.Cast(op.Equal(size, [0]), to=DType.INT64)


def _ratio(op: Ops, above: Sequence[Size], below: Sequence[Size]) -> Size:
    """The quotient of two products, of which the first is a multiple of the second."""
    numbers = [math.prod(size for size in side if isinstance(size, int)) for side in (above, below)]
    common = math.gcd(*numbers) or 1
    kept, divisors = [size for size in above if isinstance(size, Value)], []
    for size in (size for size in below if isinstance(size, Value)):
        if size in kept:
            kept.remove(size)
        else:
            divisors.append(size)
    dividend, divisor = product(op, [numbers[0] // common, *kept]), product(op, [numbers[1] // common, *divisors])
    if isinstance(divisor, Value):
        return op.Div(vector(op, [dividend]), op.Add(divisor, _is_zero(op, divisor)))
    if isinstance(dividend, int):
        return dividend // (divisor or 1)
    return dividend if divisor in (0, 1) else op.Div(dividend, [divisor])
