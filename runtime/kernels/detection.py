"""Operators on boxes: pooling over regions of interest, and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()


def _check_regions(x: Array, rois: Array, columns: int, images: Array) -> None:
    if x.ndim != 4 or rois.shape != (images.size, columns):
        raise ValueError(f"the input must have rank 4, and the regions the shape [{images.size}, {columns}]")
    if not np.isfinite(widen(rois)).all():
        raise ValueError("a region's coordinates are not finite")
    if images.size and not 0 <= images.min() <= images.max() < len(x):
        raise IndexError(f"a region's batch index is outside the batch of {len(x)}")


def _bilinear_taps(start: Any, extent: Any, bins: int, samples: int, size: int) -> list[tuple[Array, Array]]:
    """Along one axis: the two pixels, with their weights, that each sample of each bin reads."""
    width = extent / bins
    steps = np.arange(samples, dtype=start.dtype) + 0.5
    positions = (start + np.arange(bins, dtype=start.dtype)[:, None] * width + steps * width / samples).ravel()
    inside = (positions >= -1) & (positions <= size)
    positions = positions.clip(0, size - 1)
    below = positions.astype(np.int64)
    fraction = positions - np.floor(positions)
    return [(below, (1 - fraction) * inside), (np.minimum(below + 1, size - 1), fraction * inside)]


@KERNELS.add("RoiAlign", since=10)
def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise ValueError(f"unknown mode {mode!r} or coordinate_transformation_mode {coordinate_transformation_mode!r}")
    _check_regions(x, rois, 4, images)
    _, channels, height, width = x.shape
    half_pixel = coordinate_transformation_mode == "half_pixel"
    corners = widen(rois) * spatial_scale - (0.5 if half_pixel else 0)
    extents = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if half_pixel else 1)
    pixels = np.ascontiguousarray(widen(x).transpose(0, 2, 3, 1))
    y = np.zeros((len(rois), output_height, output_width, channels), x.dtype)
    for region, ((left, top), (across, down)) in enumerate(zip(corners[:, :2], extents, strict=True)):
        tall, wide = (
            sampling_ratio or math.ceil(down / output_height),
            sampling_ratio or math.ceil(across / output_width),
        )
        if min(tall, wide) < 1:
            continue
        terms = np.stack(
            [
                pixels[images[region], rows[:, None], columns] * np.outer(row_weights, column_weights)[..., None]
                for rows, row_weights in _bilinear_taps(top, down, output_height, tall, height)
                for columns, column_weights in _bilinear_taps(left, across, output_width, wide, width)
            ]
        ).reshape(4, output_height, tall, output_width, wide, channels)
        # The maximum is over the weighted pixels and not over the samples: ONNX's own tests define it so.
        y[region] = terms.max(axis=(0, 2, 4)) if mode == "max" else terms.sum(axis=(0, 2, 4)) / (tall * wide)
    return y.transpose(0, 3, 1, 2)


def _bins(first: int, last: int, count: int, size: int) -> list[slice]:
    """Bins that cover the pixels from `first` to `last`. Neighbours overlap where an edge falls inside a pixel."""
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / count)
    starts, stops = (np.floor(edges[:-1]) + first).clip(0, size), (np.ceil(edges[1:]) + first).clip(0, size)
    return [slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)]


@KERNELS.add("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float) -> Array:
    images = rois[:, 0].astype(np.int64)
    _check_regions(x, rois, 5, images)
    scaled = widen(rois)[:, 1:] * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64).tolist()
    tall, wide = pooled_shape
    y = np.zeros((len(rois), x.shape[1], tall, wide), x.dtype)
    for region, (left, top, right, bottom) in enumerate(corners):
        column_bins = _bins(left, right, wide, x.shape[3])
        for i, rows in enumerate(_bins(top, bottom, tall, x.shape[2])):
            band = widen(x[images[region], :, rows]).max(axis=1, initial=-np.inf)
            for j, columns in enumerate(column_bins):
                if rows.start < rows.stop and columns.start < columns.stop:
                    y[region, :, i, j] = band[:, columns].max(axis=1)
    return y


def _scalar(tensor: Array | None, default: Any) -> Any:
    return default if tensor is None or not tensor.size else tensor.item()


@KERNELS.add("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {list(boxes.shape)} do not fit scores of shape {list(scores.shape)}")
    limit, most_overlap, least_score = (
        _scalar(max_per_class, 0),
        _scalar(iou_threshold, 0),
        _scalar(score_threshold, None),
    )
    if not 0 <= most_overlap <= 1:
        raise ValueError(f"iou_threshold must lie between 0 and 1, not {most_overlap}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    eligible = np.ones(scores.shape, bool) if least_score is None else scores > least_score
    selected = []
    for image, label in np.argwhere(eligible.any(axis=2)).tolist():
        candidates = np.flatnonzero(eligible[image, label])
        candidates = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        kept = _survivors(lows[image, candidates].T, highs[image, candidates].T, limit, most_overlap)
        selected += [(image, label, box) for box in candidates[kept].tolist()]
    return np.array(selected, np.int64).reshape(-1, 3)


def _survivors(lows: Array, highs: Array, limit: int, most_overlap: float) -> list[int]:
    """Take the best remaining box and drop those that overlap it, until `limit` are taken. The best comes first."""
    areas = (highs - lows).prod(axis=0)
    remaining = np.arange(len(areas))
    kept: list[int] = []
    while remaining.size and len(kept) < limit:
        best, remaining = remaining[:1], remaining[1:]
        kept.append(int(best[0]))
        sides = np.minimum(highs[:, best], highs[:, remaining]) - np.maximum(lows[:, best], lows[:, remaining])
        shared = np.maximum(sides, 0).prod(axis=0)
        remaining = remaining[~(shared / (areas[best] + areas[remaining] - shared) > most_overlap)]
    return kept
