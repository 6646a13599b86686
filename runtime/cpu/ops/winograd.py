"""Wide convolutions with about half the multiplications, by Winograd's method along the last axis.

Four neighbouring outputs of a filter of r taps take r + 3 products in place of 4 r, between inputs and weights that are
both evaluated at as many points. Summed over the channels, each point is a matrix product of its own. A longer filter
is cut into groups of four taps, and the next group reads the next tile; a dilation interleaves independent tiles.

A task transforms a block of the input into its thread's scratch memory, multiplies, and transforms back, all within the
cache. The weights are transformed in every run, which costs little where this method is chosen, and no memory.
The rounding error is several times that of a plain sum. A result that is not finite is left to NumPy, because here an
infinity would reach outputs whose windows do not hold it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import F32, Builder, Call, Callee, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.copy import contiguous, reshaped
from graphopt.runtime.cpu.ops.epilogue import launch_product
from graphopt.runtime.cpu.ops.images import as_pair
from graphopt.runtime.cpu.ops.panels import Panels
from graphopt.runtime.cpu.ops.products import Rows, bind_product
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View
from graphopt.runtime.kernels.support import Windows

_OUTPUTS = 4
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)
"""And infinity. These keep the transforms' coefficients exact and near 1."""

_SCRATCH_ELEMENTS = 64 << 10


class _Cut(NamedTuple):
    """How the filter and the output are cut up. A span is one tile of each interleaved phase."""

    taps: int
    groups: int
    block_rows: int
    block_spans: int
    row_blocks: int
    span_blocks: int


def choose_cut(tape: Tape, x: View, filters: int, windows: Windows) -> _Cut | None:
    """None unless the method applies, and is expected to be clearly faster. `x` is (image, *position, channel)."""
    images, channels, size = x.shape[0], x.shape[-1], windows.kernel[-1]
    if len(windows.kernel) > 2 or max(windows.strides) > 1 or size < 3 or min(channels, filters) < max(tape.lanes, 16):
        return None
    output, kernel, dilations = as_pair(windows.output), as_pair(windows.kernel), as_pair(windows.dilations)
    return (
        _best_cut(tape.threads, images, channels, filters, output, kernel, dilations) if tape.engine.winograd else None
    )


@functools.lru_cache(maxsize=256)
def _best_cut(
    threads: int,
    images: int,
    channels: int,
    filters: int,
    output: Sequence[int],
    kernel: Sequence[int],
    gaps: Sequence[int],
) -> _Cut | None:
    (height, width), (depth, size), (row_gap, gap) = output, kernel, gaps
    taps = size if size <= 5 else _OUTPUTS
    groups, points, spans = -(-size // taps), taps + _OUTPUTS - 1, -(-width // (_OUTPUTS * gap))
    wanted = min(max(_SCRATCH_ELEMENTS // (points * (channels + filters)), 60), 192)
    span_blocks = -(-spans * gap // wanted) if spans * gap > 1.5 * wanted else 1
    row_blocks = -(-height // max(wanted * span_blocks // (spans * gap), 1))
    while images * row_blocks * span_blocks % threads and (row_blocks < height or span_blocks < spans):
        row_blocks, span_blocks = (
            (row_blocks + 1, span_blocks) if row_blocks < height else (row_blocks, span_blocks + 1)
        )
    rows, block_spans = -(-height // row_blocks), -(-spans // span_blocks)
    cut = _Cut(taps, groups, rows, block_spans, -(-height // rows), -(-spans // block_spans))

    # In multiply-adds. Moving an element costs several, and a block reads all of the weights.
    tiles, halo = rows * block_spans * gap, (rows + (depth - 1) * row_gap) * (block_spans + groups - 1) * gap
    weights = points * depth * groups * channels * filters
    block = (tiles + 2) * weights + 16 * points * (halo * channels + tiles * filters)
    rounds = -(-images * cut.row_blocks * cut.span_blocks // threads)
    plain = images * height * width * depth * size * channels * filters
    return cut if rounds * threads * block + 14 * weights < 0.85 * plain else None


def correlate_by_tiles(tape: Tape, x: View, right: Panels, bias: View | None, windows: Windows, cut: _Cut) -> View:
    """The result as (image, *position, channel). `x` has that form too, with its channels dense."""
    images, channels, filters = x.shape[0], x.shape[-1], right.columns
    (depth, size), (row_gap, gap) = as_pair(windows.kernel), as_pair(windows.dilations)
    points, (panels, _, panel) = cut.taps + _OUTPUTS - 1, right.data.shape[-3:]
    weights = tape.empty((points, panels, depth * cut.groups * channels, panel), F32)
    call = _transform_weights(right.data, weights, panels * depth, size, cut.groups, channels * panel, taps=cut.taps)
    tape.launch(call, tape.tasks(panels * depth, weights.size / (panels * depth)))

    rows, tiles = cut.block_rows + (depth - 1) * row_gap, (cut.block_spans + cut.groups - 1) * gap
    # A line more for each point, so that the points do not all fall into one set of the cache.
    inputs = tape.empty((tape.threads, points, rows * tiles * channels + 16), F32)
    starts = inputs.restrided(
        (tape.threads, points, cut.block_rows, cut.block_spans * gap), (*inputs.strides[:2], tiles * channels, channels)
    )
    offsets = tuple(
        (row * row_gap * tiles + group * gap) * channels for row in range(depth) for group in range(cut.groups)
    )
    shared = Panels(weights.broadcast((tape.threads, *weights.shape)), filters)
    products, bind_blocks, tasks = bind_product(tape, Rows(starts, offsets, channels), shared, threads=1)

    x = reshaped(tape, x, (images, *as_pair(windows.input), channels))
    y = tape.empty((images, *windows.output, filters), F32)
    zeros = View.of(np.zeros(max(channels, filters), F32))
    source = _Source(
        x, zeros, (*x.shape[1:], *x.strides[:3]), as_pair(windows.begins, 0), inputs, (*inputs.strides[:2], rows, tiles)
    )
    target = _Target(
        y, zeros if bias is None else contiguous(tape, bias), (*as_pair(windows.output), filters), products
    )
    blocks = images, cut.row_blocks, cut.span_blocks, cut.block_rows, cut.block_spans, gap, tasks // tape.threads
    product = bind_blocks(Call(0, []))

    def bind(epilogue: Call) -> Call:
        return _correlate_block(source, target, blocks, product, epilogue, taps=cut.taps)

    launch_product(tape, y, filters, bind, math.prod(blocks[:3]))
    return y


class _Source(NamedTuple):
    x: Any
    zeros: Any
    layout: tuple[Any, ...]
    begins: tuple[Any, ...]
    scratch: Any
    scratch_layout: tuple[Any, ...]


class _Target(NamedTuple):
    y: Any
    bias: Any
    shape: tuple[Any, ...]
    products: Any


def _transforms(taps: int) -> tuple[Array, Array, Array]:
    """The matrices that take inputs to points, weights to points, and points to outputs."""
    points = np.array(_POINTS[: taps + _OUTPUTS - 2])
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = np.array([*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]])
    scales = np.array([np.prod(point - roots) for point, roots in zip(points, others, strict=True)])
    weights = np.vstack([np.vander(points, taps, increasing=True) / scales[:, None], np.eye(taps)[-1]])
    outputs = np.vstack([np.vander(points, _OUTPUTS, increasing=True), np.eye(_OUTPUTS)[-1]]).T
    return inputs, weights, outputs


def _combination(coefficients: Array, values: Sequence[Val]) -> Val:
    (first, value), *terms = (pair for pair in zip(coefficients.tolist(), values, strict=True) if pair[0])
    total: Val = value * first
    for coefficient, value in terms:
        total = total.k.fma(value, coefficient, total)
    return total


@native
def _transform_weights(
    k: Builder, source: Pointer, target: Pointer, rows: Val, size: Val, groups: Val, length: Val, *, taps: int
) -> None:
    """From (row, tap, length) to (point, row, group, length)."""
    matrix, last = _transforms(taps)[1], size - 1
    for row in k.range(*k.share(rows)):
        for group in k.range(0, groups):
            places = [group * taps + tap for tap in range(taps)]
            starts = [source + (row * size + k.min(place, last)) * length for place in places]
            for index in k.range(0, length, k.lanes):
                values = [
                    k.select(place <= last, (start + index).load(k.lanes), 0)
                    for place, start in zip(places, starts, strict=True)
                ]
                for point, coefficients in enumerate(matrix):
                    (target + (((rows * point + row) * groups + group) * length + index)).store(
                        _combination(coefficients, values)
                    )


@native
def _correlate_block(
    k: Builder, source: _Source, target: _Target, blocks: Vals, product: Callee, epilogue: Callee, *, taps: int
) -> None:
    *counts, block_rows, block_spans, gap, product_tasks = blocks
    image, down, across = k.unravel(k.task, counts)
    top, left = down * block_rows, across * block_spans * gap * _OUTPUTS
    to_points, _, to_outputs = _transforms(taps)
    _transform_inputs(k, source, to_points, image, top, left, gap)
    for task in k.range(0, product_tasks):
        product(k.thread * product_tasks + task)

    (height, width, filters), tiles = target.shape, block_spans * gap
    plane = block_rows * tiles * filters
    products, unwanted = target.products + k.thread * plane * len(to_points), k.stack(F32, k.lanes)
    check = k.var(k.constant(0, F32, k.lanes))
    for row in k.range(0, k.min(block_rows, height - top)):
        first_pixel = (image * height + top + row) * width
        for tile, column in _tiles(k, left, tiles, gap):
            for channel in _channels(k, filters):
                here = products + ((row * tiles + tile) * filters + channel)
                values = [(here + plane * point).load(k.lanes) for point in range(len(to_points))]
                bias = (target.bias + channel).load(k.lanes)
                for step, coefficients in enumerate(to_outputs):
                    value, at = _combination(coefficients, values) + bias, column + gap * step
                    if step in (0, _OUTPUTS - 1):  # between them, these two depend on every point
                        check.value += value - value
                    k.choose(at < width, target.y + ((first_pixel + at) * filters + channel), unwanted).store(value)
        with k.when(epilogue.is_given):
            k.require(epilogue(first_pixel + left, k.min(tiles * _OUTPUTS, width - left), 0, filters).eq(0))
    k.require(k.reduce(check.value, Val.__add__).eq(0))


def _transform_inputs(k: Builder, source: _Source, matrix: Array, image: Val, top: Val, left: Val, gap: Val) -> None:
    height, width, channels, image_stride, row_stride, column_stride = source.layout
    thread_stride, point_stride, rows, tiles = source.scratch_layout
    scratch = source.scratch + k.thread * thread_stride
    for row in k.range(0, rows):
        at = top + row - source.begins[0]
        line, is_inside = source.x + (image * image_stride + at * row_stride), (at >= 0) & (at < height)
        for tile, first in _tiles(k, left - source.begins[1], tiles, gap):
            columns = [first + gap * step for step in range(len(matrix))]
            pixels = [
                k.choose(is_inside & (x >= 0) & (x < width), line + x * column_stride, source.zeros) for x in columns
            ]
            for channel in _channels(k, channels):
                values = [(pixel + channel).load(k.lanes) for pixel in pixels]
                here = scratch + ((row * tiles + tile) * channels + channel)
                for point, coefficients in enumerate(matrix):
                    (here + point_stride * point).store(_combination(coefficients, values))


def _tiles(k: Builder, left: Val, count: Val, gap: Val) -> Iterator[tuple[Val, Val]]:
    """Each tile's number and first column."""
    for span in k.range(0, count, gap):
        for phase in k.range(0, gap):
            yield span + phase, left + span * _OUTPUTS + phase


def _channels(k: Builder, count: Val) -> Iterator[Val]:
    """The starts of whole vectors, the last of which may overlap the one before."""
    for start in k.range(0, count, k.lanes):
        yield k.min(start, count - k.lanes)
