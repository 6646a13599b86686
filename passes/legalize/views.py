"""Represents a tensor of any rank by one of lower rank."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from graphopt.ir import Value
from graphopt.ops.sizes import Size, product, reshape
from graphopt.rewrite import Ops

Groups = list[list[int]]
"""Runs of adjacent axes, each of which becomes one axis."""


@dataclass(frozen=True)
class LowRankView:
    """`data` has the elements in order, in any shape. `sizes` is the shape that they stand for."""

    data: Value
    sizes: Sequence[Size]

    def shaped(self, op: Ops, sizes: Sequence[Size]) -> Value:
        if self.data.array is not None and self.data.constant and all(isinstance(size, int) for size in sizes):
            same = self.data.shape == tuple(sizes)
            return self.data if same else op.constant(self.data.constant.reshaped(tuple(sizes)))  # type: ignore[arg-type]
        return reshape(op, self.data, sizes)

    def merged(self, op: Ops, groups: Groups) -> Value:
        return self.shaped(op, [product(op, (self.sizes[axis] for axis in group)) for group in groups])

    def around(self, op: Ops, axis: int) -> tuple[Value, int]:
        """With the axes before one merged, and those after it. Also where that axis then is."""
        axis %= len(self.sizes)
        before, after = list(range(axis)), list(range(axis + 1, len(self.sizes)))
        return self.merged(op, [group for group in (before, [axis], after) if group]), int(bool(before))

    def resized(self, data: Value, axis: int, *sizes: Size) -> LowRankView:
        """Other data, in which these sizes take the place of one axis."""
        axis %= len(self.sizes)
        return LowRankView(data, [*self.sizes[:axis], *sizes, *self.sizes[axis + 1 :]])


def runs(keys: Sequence[Hashable]) -> Groups:
    """Adjacent axes with equal keys. Those whose key is None have size 1, and are left out."""
    axes = [axis for axis, key in enumerate(keys) if key is not None]
    return [list(group) for _, group in itertools.groupby(axes, keys.__getitem__)]
