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
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import F32, Builder, Callee, KernelCall, Pointer, Val, Vals, native
from graphopt.runtime.cpu.memory import round_up
from graphopt.runtime.cpu.ops.copy import contiguous, reshaped
from graphopt.runtime.cpu.ops.images import as_pair
from graphopt.runtime.cpu.ops.panels import Panels
from graphopt.runtime.cpu.ops.products import Rows, bind_product, evened
from graphopt.runtime.cpu.sizes import ceil_div, is_fixed, least, less, most, select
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


def choose_cut(tape: Tape, x: View, filters: int, windows: Windows) -> tuple[_Cut | None, int]:
    """The cut, and a size that is 1 where the method is expected to be clearly faster. No cut if it never is.

    `x` is (image, *position, channel).
    """
    images, channels, size = x.shape[0], int(x.shape[-1]), windows.kernel[-1]
    applies = len(windows.kernel) <= 2 and max(windows.strides) == 1 and size >= 3 and tape.engine.winograd
    if not applies or min(channels, filters) < max(tape.lanes, 16):
        return None, 0
    output, kernel, dilations = as_pair(windows.output), as_pair(windows.kernel), as_pair(windows.dilations)
    return _best_cut(tape.threads, images, channels, filters, output, kernel, dilations)


@functools.lru_cache(maxsize=256)
def _best_cut(
    threads: int,
    images: int,
    channels: int,
    filters: int,
    output: Sequence[int],
    kernel: Sequence[int],
    gaps: Sequence[int],
) -> tuple[_Cut | None, int]:
    (height, width), (depth, size), (row_gap, gap) = output, kernel, gaps
    taps = size if size <= 5 else _OUTPUTS
    groups, points, spans = ceil_div(size, taps), taps + _OUTPUTS - 1, ceil_div(width, _OUTPUTS * gap)
    # In multiply-adds. Moving an element costs several, and a block reads all of the weights.
    weights, plain = points * depth * groups * channels * filters, depth * size * channels * filters
    if 20 * (weights + 16 * points * (channels + filters)) >= 17 * _OUTPUTS * plain:
        return None, 0
    wanted = min(max(_SCRATCH_ELEMENTS // (points * (channels + filters)), 60), 192)
    span_blocks = least(select(less(3 * wanted, 2 * spans * gap), ceil_div(spans * gap, wanted), 1), spans)
    row_blocks = ceil_div(height, most(wanted * span_blocks // (spans * gap), 1))
    row_blocks = evened(row_blocks, height, images * span_blocks, threads)
    span_blocks = evened(span_blocks, spans, images * row_blocks, threads)
    rows, block_spans = (most(ceil_div(*pair), 1) for pair in ((height, row_blocks), (spans, span_blocks)))
    cut = _Cut(taps, groups, rows, block_spans, ceil_div(height, rows), ceil_div(spans, block_spans))

    tiles, halo = rows * block_spans * gap, (rows + (depth - 1) * row_gap) * (block_spans + groups - 1) * gap
    block = (tiles + 2) * weights + 16 * points * (halo * channels + tiles * filters)
    blocks = round_up(images * cut.row_blocks * cut.span_blocks, threads)
    is_faster = less(20 * (blocks * block + 14 * weights), 17 * images * height * width * plain)
    return (None, 0) if is_fixed(is_faster) and not is_faster else (cut, is_faster)


def correlate_by_tiles(
    tape: Tape, x: View, right: Panels, bias: View | None, windows: Windows, cut: _Cut, y: View
) -> tuple[Callable[[KernelCall], KernelCall], int]:
    """The call that fills `y` given its epilogue, and the tasks. The channels of `x` and `y` are last, and dense."""
    images, channels, filters = x.shape[0], int(x.shape[-1]), right.columns
    (depth, size), (row_gap, gap) = as_pair(windows.kernel), as_pair(windows.dilations)
    points, (panels, _, panel) = cut.taps + _OUTPUTS - 1, right.data.shape[-3:]
    weights = tape.empty((points, panels, depth * cut.groups * channels, panel), F32)
    call = _transform_weights(right.data, weights, panels * depth, size, cut.groups, channels * panel, taps=cut.taps)
    tape.launch(call, tape.tasks(panels * depth, weights.size))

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
    products = tape.empty((*starts.shape, filters), F32)
    bind_blocks, tasks = bind_product(tape, Rows(starts, offsets, channels), shared, None, products, alone=True)

    x = reshaped(tape, x, (images, *as_pair(windows.input), channels))
    zeros = View.of(np.zeros(max(channels, filters), F32))
    source = _Source(
        x, zeros, (*x.shape[1:], *x.strides[:3]), as_pair(windows.begins, 0), inputs, (*inputs.strides[:2], rows, tiles)
    )
    target = _Target(
        y, zeros if bias is None else contiguous(tape, bias), (*as_pair(windows.output), filters), products
    )
    blocks = images, cut.row_blocks, cut.span_blocks, cut.block_rows, cut.block_spans, gap, tasks // tape.threads
    product = bind_blocks(KernelCall(0, []))

    def bind(epilogue: KernelCall) -> KernelCall:
        return _correlate_block(source, target, blocks, product, epilogue, taps=cut.taps)

    return bind, math.prod(blocks[:3])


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
