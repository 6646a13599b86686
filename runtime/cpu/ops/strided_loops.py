"""The loops that kernels over strided tensors have in common."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphopt.runtime.cpu.codegen import Builder, Pointer, Val


def count_of(k: Builder, shape: Sequence[Val]) -> Val:
    return math.prod(shape, start=k.index(1))


def positions(
    k: Builder, start: Val, stop: Val, shape: Sequence[Val], strides: Sequence[Sequence[Val]]
) -> Iterator[tuple[Val, list[Val]]]:
    """Each flat index in a range, with its offset in several tensors. It divides only once for each row."""
    *outer, width = shape
    for row in k.range(start // width, (stop + width - 1) // width):
        at, first = k.unravel(row, outer), row * width
        corners = [k.dot(at, steps[:-1]) for steps in strides]
        for column in k.range(k.max(start - first, 0), k.min(stop - first, width)):
            yield first + column, [corner + column * steps[-1] for corner, steps in zip(corners, strides, strict=True)]


def strips(k: Builder, start: Val, stop: Val, vectors: int) -> Iterator[tuple[Val, int, Val | None]]:
    """Like `k.vectors`, but several at once while that many are left, to hide latency: position, lanes and count."""
    if vectors > 1:
        lanes = vectors * k.lanes
        whole = stop - ((stop - start) & (lanes - 1))
        for position in k.range(start, whole, lanes):
            yield position, lanes, None
        start = whole
    for position, count in k.vectors(start, stop):
        yield position, k.lanes, count


def load_all(
    sources: Sequence[Pointer], are_dense: Sequence[bool], position: Val, lanes: int, count: Val | None
) -> list[Val]:
    """A vector from each of some rows. One that is not dense repeats its first element."""
    return [
        (source + position).load(lanes, count) if is_dense else source[0].splat(lanes)
        for source, is_dense in zip(sources, are_dense, strict=True)
    ]


def move_row(k: Builder, source: Pointer | Val, target: Pointer, width: Val) -> None:
    """Copy consecutive elements, or repeat one. The last vector overlaps the one before, in place of a mask."""
    lanes = k.lanes * 4 // target.dtype.itemsize
    for is_long in k.branches(width >= lanes):
        step = lanes if is_long else 1
        for position in k.range(0, width, step):
            at = k.min(position, width - lanes) if is_long else position
            (target + at).store(source.splat(step) if isinstance(source, Val) else (source + at).load(step))


def spread(k: Builder, source: Pointer, target: Pointer, shape: Sequence[Val], strides: Sequence[Val]) -> None:
    """Copy consecutive elements to a strided block."""
    *outer, width = shape
    for row in k.range(0, count_of(k, outer)):
        from_row, to_row = source + row * width, target + k.dot(k.unravel(row, outer), strides[:-1])
        for is_dense in k.branches(strides[-1].eq(1)):
            if is_dense:
                move_row(k, from_row, to_row, width)
            else:
                for column in k.range(0, width):
                    to_row[column * strides[-1]] = from_row[column]
