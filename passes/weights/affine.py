"""Per-axis affine maps, `x * scale + shift`: how to read one from a node, and convert it to another layout."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, Dim, DType, Node, Shape, Value, dims
from graphopt.rewrite import Skip, known, require

FLOATS = (DType.FLOAT, DType.DOUBLE, DType.FLOAT16)
STEPS = ("Mul", "Div", "Add", "Sub", "BatchNormalization")
"""The operators that `affine_step` reads."""

_MODERATE = 2.0**16
_LONGEST = 1 << 20


class Affine(NamedTuple):
    """The vectors are in double precision. None stands for no scale, or no shift."""

    axis: int | None
    """Counted from the end, as broadcasting does. None if the vectors have one element, which applies everywhere."""
    scale: Array | None = None
    shift: Array | None = None

    @property
    def size(self) -> int:
        return max(len(part) for part in (self.scale, self.shift) if part is not None)

    @property
    def may_flip(self) -> bool:
        """Whether a factor is negative or zero."""
        return self.scale is not None and bool(np.any(self.scale <= 0))

    @property
    def is_moderate(self) -> bool:
        """Whether it may change places with other arithmetic, and not bring ordinary values out of range."""
        magnitude = np.ones(1) if self.scale is None else np.abs(self.scale)
        return bool(np.all((magnitude <= _MODERATE) & (magnitude >= 1 / _MODERATE)))

    def scale_only(self) -> Affine:
        return self._replace(shift=None)

    def lies_along(self, axis: int | None, size: Dim) -> bool:
        return self.axis is None or (self.axis == axis and self.size == size)

    def fits(self, value: Value) -> bool:
        """Whether the value has the axis at its full size."""
        shape = value.shape
        return self.axis is None or (shape is not None and len(shape) >= -self.axis and shape[self.axis] == self.size)

    def broadcastable(self, vector: Array) -> Array:
        """One of the vectors, shaped to broadcast against a value."""
        return vector.reshape(() if self.axis is None else (-1, *[1] * (-self.axis - 1)))

    def permuted(self, destinations: list[int]) -> Affine:
        """The same map once each axis has moved to its destination."""
        return self if self.axis is None else self._replace(axis=destinations[self.axis] - len(destinations))

    def reshaped(self, before: Shape | None, after: Shape | None) -> Affine:
        """The same map on the same elements under another shape, where one axis of that takes in all of this one."""
        if self.axis is None:
            return self
        before, after = known(before, "the shape"), known(after, "the shape")
        stride = dims.product(before[len(before) + self.axis + 1 :])
        for axis in range(-1, -len(after) - 1, -1):
            size, inner = after[axis], dims.product(after[len(after) + axis + 1 :])
            repeats = dims.divide_exactly(stride, inner) if inner != 0 else None
            if isinstance(size, int) and isinstance(repeats, int) and 0 < repeats * self.size <= size <= _LONGEST:
                tiles, rest = divmod(size, repeats * self.size)
                if not rest:
                    scale, shift = (
                        None if part is None else np.tile(np.repeat(part, repeats), tiles)
                        for part in (self.scale, self.shift)
                    )
                    return Affine(axis, scale, shift)
        raise Skip("the axis of the constants does not survive the new shape")

    def embedded(self, axis: int, start: int, stop: int, size: int) -> Affine:
        """The map that does this to one stretch of a longer axis, and nothing to the rest."""
        require(self.lies_along(axis, stop - start), "the constants lie along another axis")
        require(1 < size <= _LONGEST, "the axis is too long or too short")

        def padded(part: Array | None, neutral: float) -> Array | None:
            if part is None:
                return None
            whole = np.full(size, neutral, np.float64)
            whole[start:stop] = part
            return whole

        return Affine(axis, padded(self.scale, 1), padded(self.shift, 0))


def affine_step(node: Node) -> tuple[Value, Affine]:
    """The operand that a node scales or shifts, and by what. Declines unless the result has that operand's shape."""
    require(node.output.dtype in FLOATS, "it is not of a float type")
    source, affine = _normalization(node) if node.op == "BatchNormalization" else _arithmetic(node)
    finite = all(np.isfinite(part).all() for part in (affine.scale, affine.shift) if part is not None)
    require(finite, "a constant is not finite")
    erases = affine.shift is None and affine.scale is not None and not affine.scale.all()
    require(not erases, "a factor of zero gives zeros that take their sign from the operand")
    require(affine.fits(source), "the constant may enlarge the result")
    return source, affine


def is_inference(normalization: Node) -> bool:
    """Whether a BatchNormalization uses its stored statistics, one for each channel."""
    return (
        len(normalization.outputs) == 1 and not normalization.get("training_mode") and normalization.get("spatial", 1)
    )


def _normalization(node: Node) -> tuple[Value, Affine]:
    require(is_inference(node), "it is training")
    source = node.operands[0]
    gain, offset, mean, variance = (known(value.array, "a statistic").astype(np.float64) for value in node.operands[1:])
    require(gain.ndim == 1 and gain.shape == offset.shape == mean.shape == variance.shape, "it is ill-formed")
    rank = known(source.rank, "the rank")
    require(rank >= 2 and gain.size, "it has no channels")
    scale = gain / np.sqrt(variance + node.get("epsilon"))
    return source, Affine(1 - rank if gain.size > 1 else None, scale, offset - mean * scale)


def _arithmetic(node: Node) -> tuple[Value, Affine]:
    first, second = node.operands
    source, constant = (first, second) if second.constant is not None else (second, first)
    shape = known(constant.constant, "a constant operand").shape
    require(source.constant is None, "both operands are constant")
    require(not shape or len(shape) <= known(source.rank, "the rank"), "the constant adds axes")
    axes = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    require(len(axes) <= 1 and 0 not in shape, "the constant varies along several axes")
    axis = axes[0] if axes else None
    vector = known(constant.array, "the constant").astype(np.float64).ravel()
    if node.op == "Mul":
        return source, Affine(axis, scale=vector)
    if node.op == "Add":
        return source, Affine(axis, shift=vector)
    if node.op == "Div":
        require(source is first and np.isfinite(vector).all(), "it is not a division by a number")
        return source, Affine(axis, scale=1 / vector)
    return source, Affine(axis, shift=-vector) if source is first else Affine(axis, -np.ones_like(vector), vector)
