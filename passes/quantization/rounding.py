"""Weight rounding: from a float matrix to integers, scales and zero points, by round-to-nearest or GPTQ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphopt.ir import Array, DType

_SEARCH_ELEMENTS = 1 << 17
"""The search for scales takes so many weights at a time, which stay in the cache."""

_COLUMNS = 4096
_PANEL = 64
_SMALLEST_SCALE = 1e-30


@dataclass(frozen=True)
class Grid:
    """The integers that weights may take. Unsigned ones have a zero point."""

    dtype: DType
    low: int
    high: int
    block: int = 0
    """How many weights of one output share a scale; 0 for all of them."""

    @property
    def has_zero_point(self) -> bool:
        return self.low == 0

    @property
    def shrinks(self) -> Array:
        """The shares of the full range that the search tries. A coarse grid gains more from clipping."""
        return np.linspace(1.04, 0.8, 13) if self.dtype.bits < 8 else np.linspace(1, 0.75, 6)


@dataclass(frozen=True)
class Scales:
    """Both are [group, block, output]."""

    steps: Array
    zeros: Array
    grid: Grid

    def block_of(self, depth: int) -> Array:
        return np.arange(depth) // (self.grid.block or depth)


def search_scales(matrix: Array, grid: Grid, importance: Array | None = None, floor: Array | float = 0.0) -> Scales:
    """The scales with the least squared error, weighted by each input's importance, as [group, input].

    Each candidate is judged with its zero point rounded, and with the scale that fits its integers best.
    """
    groups, depth, outputs = matrix.shape
    block = min(grid.block or depth, depth)
    blocks = -(-depth // block)
    weights = np.zeros((groups, blocks * block), np.float32)
    weights[:, :depth] = 1 if importance is None else importance / max(importance.max(), _SMALLEST_SCALE) + 1e-12
    steps, zeros = np.empty((2, groups, blocks, outputs), np.float32)
    width = max(16, _SEARCH_ELEMENTS // (groups * depth))
    for start in range(0, outputs, width):
        columns = slice(start, start + width)
        part = np.zeros((groups, blocks * block, min(width, outputs - start)), np.float32)
        part[:, :depth] = matrix[..., columns]
        best = _search(part.reshape(groups, blocks, block, -1), weights.reshape(groups, blocks, 1, block), grid)
        steps[..., columns], zeros[..., columns] = best
    return Scales(np.maximum(steps, floor, dtype=np.float32), zeros, grid)


def _search(w: Array, importance: Array, grid: Grid) -> tuple[Array, Array]:
    low, high = np.minimum(w.min(2, keepdims=True), 0), np.maximum(w.max(2, keepdims=True), 0)
    full = (high - low) / grid.high if grid.has_zero_point else np.maximum(high / grid.high, low / grid.low)
    full = np.where(full > _SMALLEST_SCALE, full, np.float32(_SMALLEST_SCALE))
    w = w / full
    middle = (low + high) / (2 * full)
    best_gain, best_step, best_zero = np.full_like(full, -1), np.ones_like(full), np.zeros_like(full)
    zero = np.zeros_like(full)
    for shrink in grid.shrinks.astype(np.float32):
        if grid.has_zero_point:
            zero = np.clip(np.rint(grid.high / 2 - middle / shrink), 0, grid.high)
        codes = np.rint(w * (1 / shrink))
        np.minimum(np.maximum(codes, grid.low - zero, out=codes), grid.high - zero, out=codes)
        # What rounding leaves is small, and keeps its digits in float32 where the weights' own squares would not.
        rest = w - codes * shrink
        along, length = importance @ (rest * codes), np.maximum(importance @ (codes * codes), _SMALLEST_SCALE)
        gain = 1 / (np.maximum(importance @ (rest * rest) - along * along / length, 0) + 1e-20)
        better = gain > best_gain
        best_gain, best_zero = np.where(better, gain, best_gain), np.where(better, zero, best_zero)
        best_step = np.where(better, shrink + along / length, best_step)
    return (best_step * full)[:, :, 0], best_zero[:, :, 0]


def round_to_nearest(matrix: Array, scales: Scales) -> Array:
    """The integers, as int8."""
    codes, block = np.empty(matrix.shape, np.int8), scales.block_of(matrix.shape[1])
    for start in range(0, matrix.shape[2], _COLUMNS):
        part = ..., slice(start, start + _COLUMNS)
        steps, zeros = scales.steps[part][:, block], scales.zeros[part][:, block]
        codes[part] = np.clip(np.rint(matrix[part] / steps) + zeros, scales.grid.low, scales.grid.high)
    return codes


def round_by_output(matrix: Array, scales: Scales, moments: Array) -> Array:
    """GPTQ: round one input at a time, and compensate for its error in the inputs that remain.

    `moments` is the damped mean of `x xᵀ`, as [group, input, input]. With `L Lᵀ` for it, the output's squared error is
    that of `Lᵀ (w - q)`, which is triangular. So no inverse is needed. The strongest inputs are rounded first.
    """
    order = np.argsort(np.diagonal(moments, axis1=1, axis2=2).sum(0), kind="stable")
    factor = np.linalg.cholesky(moments[:, order[:, None], order])
    factor /= np.diagonal(factor, axis1=1, axis2=2)[:, None, :].copy()
    feedback = factor.swapaxes(1, 2)
    codes, block = np.empty(matrix.shape, np.int8), scales.block_of(len(order))[order]
    for start in range(0, matrix.shape[2], _COLUMNS):
        columns = slice(start, start + _COLUMNS)
        steps, zeros = scales.steps[..., columns], scales.zeros[..., columns]
        lows, highs = scales.grid.low - zeros, scales.grid.high - zeros
        errors = np.ascontiguousarray(matrix[..., columns][:, order])  # a row holds its weights until it is rounded
        for end in range(len(order), 0, -_PANEL):
            begin = max(end - _PANEL, 0)
            targets = errors[:, begin:end] + feedback[:, begin:end, end:] @ errors[:, end:]
            near = np.ascontiguousarray(feedback[:, begin:end, begin:end])
            for row in range(end - 1, begin - 1, -1):
                local, index = row - begin, block[row]
                target = targets[:, local] + (near[:, local : local + 1, local + 1 :] @ errors[:, row + 1 : end])[:, 0]
                code = np.minimum(np.maximum(np.rint(target / steps[:, index]), lows[:, index]), highs[:, index])
                errors[:, row] -= code * steps[:, index]
                codes[:, order[row], columns] = code + zeros[:, index]
    return codes


def dequantized(codes: Array, scales: Scales) -> Array:
    block = scales.block_of(codes.shape[1]) if scales.grid.block else slice(None)
    result: Array = (codes - scales.zeros[:, block]) * scales.steps[:, block]
    return result
