"""Reads means, variances and maxima, however an exporter reduces, divides and reshapes."""

import math
from typing import NamedTuple

from graphopt.ir import Shape, Value, dims
from graphopt.passes.common.axes import padded, reduced_axes, reduced_shape
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import before_views
from graphopt.passes.fusions.scalar_arithmetic import is_near, scaled, squared, with_scalar
from graphopt.rewrite import Skip, known, require


class Reduced(NamedTuple):
    """A value, and the axes over which a statistic of it is taken."""

    data: Value
    axes: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return known(self.data.shape, "the shape")

    @property
    def is_trailing(self) -> bool:
        return self.axes[0] + len(self.axes) == len(self.shape)

    def require_aligned(self, statistic: Value) -> None:
        """Decline unless the statistic broadcasts against the data along the axes that it was taken over."""
        kept = reduced_shape(self.shape, self.axes, keepdims=True)
        found = padded(known(statistic.shape, "the shape"), len(kept))
        require(found == kept, f"{statistic.name!r} broadcasts along other axes than it reduces")


def reduction(value: Value, op: str) -> Reduced:
    """What the value is a reduction of, up to changes of shape."""
    node = made_by(before_views(value), op)
    if node is None:
        raise Skip(f"{value.name!r} is not a {op}")
    return Reduced(node.operands[0], tuple(reduced_axes(node)))


def mean(value: Value) -> Reduced:
    value = before_views(value)
    if pool := made_by(value, "GlobalAveragePool"):
        return Reduced(pool.operands[0], tuple(range(2, known(pool.operands[0].rank, "the rank"))))
    return _averaged(value, "ReduceSum") if scaled(value) else reduction(value, "ReduceMean")


def mean_square(value: Value) -> Reduced:
    value = before_views(value)
    if (product := scaled(value)) and made_by(before_views(product[0]), "ReduceSumSquare"):
        return _averaged(value, "ReduceSumSquare")
    squares = mean(value)
    return Reduced(known(squared(squares.data), "a square under the mean"), squares.axes)


def _averaged(value: Value, op: str) -> Reduced:
    total, factor = known(scaled(value))
    found = reduction(total, op)
    count = dims.product(found.shape[axis] for axis in found.axes)
    require(isinstance(count, int) and is_near(factor * count, 1, value.dtype), "a sum is not divided by its length")
    return found


def centered(value: Value) -> Reduced:
    """What the value is, less its own mean."""
    data, average = known(made_by(value, "Sub"), "a subtraction of the mean").operands
    found = mean(average)
    require(found.data is data, "the mean is that of another value")
    found.require_aligned(average)
    return found


def variance(value: Value) -> Reduced:
    """The mean square of the centered data, or else its mean square less its squared mean."""
    value = before_views(value)
    if (clamp := with_scalar(value, "Max")) and clamp[1] == 0:
        value = before_views(clamp[0])
    elif relu := made_by(value, "Relu"):
        value = before_views(relu.operands[0])
    if difference := made_by(value, "Sub"):
        first, second = difference.operands
        found = mean_square(first)
        require(found == mean(known(squared(before_views(second)), "a squared mean")), "the two means differ")
        require(first.shape == second.shape, "the two means broadcast against each other")
        return found
    deviations = mean_square(value)
    found = centered(deviations.data)
    require(found.axes == deviations.axes, "the mean and the variance cover different axes")
    return found


def less_epsilon(radicand: Value) -> tuple[Value, float]:
    """What is under the square root, without the epsilon."""
    spread, epsilon = with_scalar(before_views(radicand), "Add") or (radicand, 0.0)
    require(0 <= epsilon < math.inf, "epsilon is negative or not finite")
    return spread, epsilon
