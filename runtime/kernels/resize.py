"""Resize and Upsample. Every mode is separable, so the axes are resampled one after another."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir.axes import normalize_axes
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import compute_type, integers
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_CACHED_AXES = 16


class ResizedAxis(NamedTuple):
    """What happens to one axis. `start` and `end` bound the region of interest, as fractions."""

    size: int
    resized: int
    scale: float
    start: float = 0.0
    end: float = 1.0


class _Taps(NamedTuple):
    """One row for each input element that an output element reads, and one column for each output element."""

    indices: Array
    weights: Array | None
    outside: Array | None


def cubic_weights(xp: Namespace, distance: Array, a: float) -> Array:
    """Keys's cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    weights: Array = xp.where(distance <= 1, near, xp.where(distance < 2, far, 0))
    return weights


def _source_positions(axis: ResizedAxis, transformation: str) -> Array:
    """Where each output element lies in the input. In float32, like the scales, so that 7 / 0.7 is exactly 10."""
    x: Array = np.arange(axis.resized, dtype=np.float32)
    last, steps = axis.size - 1, axis.resized - 1
    match transformation:
        case "asymmetric":
            x = x / axis.scale
        case "half_pixel":
            x = (x + 0.5) / axis.scale - 0.5
        case "pytorch_half_pixel":
            x = (x + 0.5) / axis.scale - 0.5 if steps else x
        case "half_pixel_symmetric":
            adjustment = axis.resized / (np.float32(axis.scale) * axis.size)
            x = (axis.size / 2 * (1 - adjustment) + (x.astype(np.float64) + 0.5) / axis.scale - 0.5).astype(x.dtype)
        case "tf_half_pixel_for_nn":
            x = (x + 0.5) / axis.scale
        case "align_corners":
            x = x * last / max(steps, 1)
        case "tf_crop_and_resize":
            start, end = np.array([axis.start, axis.end], np.float32)
            x = start * last + x * (end - start) * last / steps if steps else x + (start + end) * last / 2
        case _:
            raise ValueError(f"unknown coordinate_transformation_mode {transformation!r}")
    return x


def _nearest(positions: Array, rounding: str) -> Array:
    below: Array = np.floor(positions)
    match rounding:
        case "floor":
            return below
        case "ceil":
            goes_up = positions > below
        case "round_prefer_floor":
            goes_up = positions - below > 0.5
        case "round_prefer_ceil":
            goes_up = positions - below >= 0.5
        case _:
            raise ValueError(f"unknown nearest_mode {rounding!r}")
    return np.where(goes_up, below + 1, below)


@KERNELS.add("Resize", since=11, host_inputs=(1, 2, 3))
class Resize:
    def __init__(
        self,
        xp: Namespace,
        *,
        mode: str,
        coordinate_transformation_mode: str,
        nearest_mode: str | None,
        cubic_coeff_a: float = -0.75,
        exclude_outside: int = 0,
        extrapolation_value: float = 0.0,
        antialias: int = 0,
        axes: Sequence[int] = (),
        keep_aspect_ratio_policy: str = "stretch",
    ) -> None:
        if mode not in ("nearest", "linear", "cubic"):
            raise ValueError(f"unknown mode {mode!r}")
        if keep_aspect_ratio_policy not in ("stretch", "not_larger", "not_smaller"):
            raise ValueError(f"unknown keep_aspect_ratio_policy {keep_aspect_ratio_policy!r}")
        self._xp = xp
        self._mode = mode
        self._transformation = coordinate_transformation_mode
        self._crops = coordinate_transformation_mode == "tf_crop_and_resize"
        self._rounding = nearest_mode
        self._cubic_a = cubic_coeff_a
        self._excludes_outside = exclude_outside
        self._fill = extrapolation_value
        self._antialias = antialias
        self._axes = axes
        self._policy = keep_aspect_ratio_policy
        # The taps depend on sizes alone, so a device receives them once and not on every run.
        self.taps = functools.lru_cache(_CACHED_AXES)(self._make_taps)

    def __call__(
        self, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
    ) -> Array:
        return self._resample(x, self.changes(x.shape, roi, scales, sizes))

    def changes(
        self, shape: tuple[int, ...], roi: Array | None, scales: Array | None, sizes: Array | None
    ) -> dict[int, ResizedAxis]:
        """The axes that change. Scales are multiplied in float32, as exporters assume: 10 * 0.7 is 7."""
        axes = normalize_axes(self._axes or range(len(shape)), len(shape))
        old = np.array([shape[axis] for axis in axes], np.float32)
        factors, new = np.array([] if scales is None else scales, np.float32).ravel(), integers(sizes)
        if sorted([len(factors), len(new)]) != [0, len(axes)]:
            raise ValueError(f"exactly one of scales and sizes must be given, with {len(axes)} entries")
        if not new:
            if not (np.isfinite(factors) & (factors > 0)).all():
                raise ValueError(f"the scales {factors.tolist()} are not all positive")
            new = [int(size) for size in old * factors]
        else:
            factors = np.where(old > 0, np.array(new, np.float32) / np.maximum(old, 1), 1)
            if self._policy != "stretch":
                factors[:] = factors.min() if self._policy == "not_larger" else factors.max()
                new = [int(size + 0.5) for size in old * factors]
        bounds = [0.0] * len(axes) + [1.0] * len(axes)
        if self._crops and roi is not None and roi.size:
            bounds = roi.reshape(len(bounds)).tolist()
        plan = {
            axis: ResizedAxis(shape[axis], new[i], float(factors[i]), bounds[i], bounds[i + len(axes)])
            for i, axis in enumerate(axes)
        }
        if any(change.resized < 0 or (change.resized and not change.size) for change in plan.values()):
            raise ValueError(f"the shape {list(shape)} cannot be resized to {new}")
        if not self._crops and all(change.resized == change.size for change in plan.values()):
            return {}  # like onnxruntime and PyTorch, when the scales are too near 1 to add an element
        return {axis: change for axis, change in plan.items() if change != ResizedAxis(change.size, change.size, 1.0)}

    def _resample(self, x: Array, plan: dict[int, ResizedAxis]) -> Array:
        xp = self._xp
        shape = [plan[axis].resized if axis in plan else size for axis, size in enumerate(x.shape)]
        if not plan or 0 in shape:
            empty: Array = xp.empty(shape, x.dtype) if plan else x
            return empty
        interpolates_integers = self._mode != "nearest" and x.dtype.kind in "iub"
        y = x
        if self._mode != "nearest":
            y = x.astype(np.float64 if interpolates_integers else compute_type(x.dtype), copy=False)
        masks = []
        # Shrink before growing, and do the last axis, which cannot be copied in blocks, while there is least data.
        for axis in sorted(plan, key=lambda axis: (plan[axis].scale > 1, -axis)):
            indices, weights, outside = self.taps(plan[axis], y.dtype)
            column = (-1,) + (1,) * (x.ndim - axis - 1)
            source, y = y, y.take(indices[0], axis=axis)
            if weights is not None:
                y *= weights[0].reshape(column)
                for tap in range(1, len(weights)):
                    y += source.take(indices[tap], axis=axis) * weights[tap].reshape(column)
            if outside is not None:
                masks.append(outside.reshape(column))
        for mask in masks:
            y = xp.where(mask, xp.full((), self._fill).astype(y.dtype), y)
        if interpolates_integers:
            y = self._to_integers(y, x.dtype)
        return y.astype(x.dtype, copy=False)

    def _to_integers(self, y: Array, dtype: np.dtype[Any]) -> Array:
        """ONNX leaves the rounding open. onnxruntime drops the fraction in plain linear mode, and rounds otherwise."""
        xp = self._xp
        truncates = self._mode == "linear" and not self._antialias
        y = xp.trunc(y * (1 + 1e-14)) if truncates else xp.rint(y)  # the factor keeps 99.999... from becoming 99
        return y if dtype.kind == "b" else xp.clip(y, np.iinfo(dtype).min, np.iinfo(dtype).max)

    def _make_taps(self, axis: ResizedAxis, dtype: np.dtype[Any]) -> _Taps:
        xp = self._xp
        positions = _source_positions(axis, self._transformation)
        outside = (positions < 0) | (positions > axis.size - 1)
        if self._mode == "nearest":
            rounding = self._rounding or ("ceil" if axis.scale < 1 else "floor")
            indices, weights = _nearest(positions, rounding)[None], None
        else:
            indices, weights = self._filter(axis, positions.astype(np.float64))
        return _Taps(
            xp.asarray(indices.clip(0, axis.size - 1).astype(np.int64)),
            None if weights is None else xp.asarray(weights.astype(dtype)),
            xp.asarray(outside) if self._crops and outside.any() else None,
        )

    def _filter(self, axis: ResizedAxis, positions: Array) -> tuple[Array, Array | None]:
        stretch = max(1, 1 / axis.scale) if self._antialias else 1
        reach = math.ceil(stretch * (1 if self._mode == "linear" else 2))
        indices = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
        distance = np.abs(indices - positions) / stretch
        weights = np.maximum(1 - distance, 0) if self._mode == "linear" else cubic_weights(np, distance, self._cubic_a)
        if self._excludes_outside:
            weights = np.where((indices < 0) | (indices >= axis.size), 0, weights)
        total = weights.sum(axis=0)
        return indices, weights / np.where(total == 0, 1, total)


@KERNELS.add("Upsample", since=7, host_inputs=(1,))
@KERNELS.add("Resize", since=10, host_inputs=(1,))
class Upsample:
    """The first Resize. It has no `nearest_mode`, and rounds down when it grows an axis and up when it shrinks one."""

    def __init__(self, xp: Namespace, *, mode: str, scales: Sequence[float] = ()) -> None:
        mode = "linear" if mode == "bilinear" else mode
        self._resize = Resize(xp, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=None)
        self._scales = np.array(scales, np.float32)

    def __call__(self, x: Array, scales: Array | None = None) -> Array:
        return self._resize(x, None, self._scales if scales is None else scales)
