"""Axes and sizes. Each function declines the match if the answer is not known, or the node is ill-formed."""

from collections.abc import Collection, Iterable

from graphopt.ir import Node, Shape, Value
from graphopt.rewrite import Skip, known, require, setting

POOLS = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"})
"""They act on each channel alone, and commute with a positive scale."""


def normalized_axes(axes: Iterable[int], rank: int | None) -> tuple[int, ...]:
    """Axes counted from the front. The rank is needed only for negative ones."""
    found = tuple([axis if axis >= 0 else axis + known(rank, "the rank") for axis in axes])
    require(rank is None or all(0 <= axis < rank for axis in found), "an axis is out of range")
    return found


def axis_of(node: Node) -> int:
    """The axis of its first input along which a Split, a Concat, a Gather or the like works."""
    return normalized_axes([node.get("axis")], node.operands[0].rank)[0]


def reduced_axes(node: Node) -> list[int]:
    """The axes that a reduction covers, ascending. Declines if it covers none."""
    rank = known(node.operands[0].rank, "the rank")
    axes = setting(node, "axes")
    require(axes or (rank and not node.get("noop_with_empty_axes")), "it reduces nothing")
    return sorted(set(normalized_axes(axes or range(rank), rank)))


def reduced_shape(shape: Shape, axes: Collection[int], *, keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def static_size(value: Value, axis: int) -> int:
    size = known(value.shape, "the shape")[axis]
    if not isinstance(size, int):
        raise Skip(f"the size of axis {axis} is not a known number")
    return size


def padded(shape: Shape, rank: int) -> Shape:
    """The shape as broadcasting sees it."""
    require(len(shape) <= rank, "an operand has too many axes")
    return (1,) * (rank - len(shape)) + shape
