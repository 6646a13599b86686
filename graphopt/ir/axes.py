"""Axes as operators give them: counted from the front, or from the back if negative."""

from collections.abc import Iterable


class AxisError(ValueError):
    """A node names axes that its operand does not have, so it cannot run."""


def normalize_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for rank {rank}")
    return axis + rank if axis < 0 else axis


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """The axes counted from the front, in the order given. None may repeat."""
    result = tuple([normalize_axis(axis, rank) for axis in axes])
    if len(result) > 1 and len(set(result)) < len(result):
        raise AxisError(f"the axes {list(result)} repeat")
    return result
