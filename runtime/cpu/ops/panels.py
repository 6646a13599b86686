"""The packed form of a product's right operand: panels of a few columns, each contiguous from top to bottom."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import I32, Builder, KernelCall, Pointer, Val, Vals, native
from graphopt.runtime.cpu.sizes import ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, View
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.strides import coalesce


def panel_width(lanes: int) -> int:
    return max(2 * lanes, 16)


class Panels(NamedTuple):
    data: View
    """Of the shape (*batch, panel, depth, panel width), with zeros past the last column."""
    columns: int
    unpack: tuple[KernelCall, int] | None = None
    """Where the data is narrower than its shape says: what unpacks a part of a panel, and the bits in a panel's row."""

    @property
    def depth(self) -> int:
        return self.data.shape[-2]


def packed(tape: Tape, matrices: View, batch_rank: int = 0) -> Panels:
    """Pack 32-bit elements of the shape (*batch, *depth, columns): once if it is known, else each time."""
    matrices = matrices.fixed() if matrices.is_known else matrices
    batch, depth, columns = matrices.shape[:batch_rank], matrices.shape[batch_rank:-1], matrices.shape[-1]
    width = panel_width(tape.lanes)
    shape = (*batch, ceil_div(columns, width), math.prod(depth), width)

    def pack(target: View) -> View:
        outer, (outer_strides,) = coalesce(batch, matrices.strides[:batch_rank], rank=1)
        inner, (inner_strides,) = coalesce(depth, matrices.strides[batch_rank:-1], rank=2)
        source, panels = matrices.as_type(I32), math.prod(shape[:-2])
        call = _pack(
            source,
            target.as_type(I32),
            panels,
            outer,
            outer_strides,
            inner,
            inner_strides,
            columns,
            matrices.strides[-1],
        )
        tasks = tape.tasks(panels, panels * shape[-2] * (4 if matrices.strides[-1] == 1 else width))
        (tape.run_now if target.is_known else tape.launch)(call, tasks)
        return target

    def pack_permanently() -> View:
        target = pack(tape.beside(matrices, shape, matrices.dtype))
        weight = matrices.buffer.data
        if isinstance(weight, ResidentWeight) and is_permutation(matrices):
            # With no reference back to the weight, which would keep it until the collector runs.
            layout = View(Buffer(0), matrices.dtype, matrices.shape, matrices.strides, matrices.offset)
            weight.supersede(lambda array: _unpack(target.numpy(), layout.over(array)))
        return target

    if matrices.is_known:
        return Panels(tape.once(matrices, ("panels", batch_rank), pack_permanently), columns)
    return Panels(pack(tape.empty(shape, matrices.dtype)), columns)


def is_permutation(view: View) -> bool:
    return view.size * view.dtype.itemsize == view.buffer.nbytes and view.transposed(view.order).is_contiguous


def _unpack(panels: Array, matrices: Array) -> None:
    width = panels.shape[-1]
    for index in range(panels.shape[-3]):
        part = matrices[..., index * width : (index + 1) * width]
        part[...] = panels[..., index, :, : part.shape[-1]].reshape(part.shape)


@native
def _pack(
    k: Builder,
    source: Pointer,
    target: Pointer,
    panels: Val,
    batch: Vals,
    batch_strides: Vals,
    depth: Vals,
    depth_strides: Vals,
    columns: Val,
    column_stride: Val,
) -> None:
    width = panel_width(k.lanes)
    runs = math.prod(depth[1:-1], start=depth[0])
    for panel in k.range(*k.share(panels)):
        *entry, across = k.unravel(panel, (*batch, (columns + (width - 1)) // width))
        corner = source + (k.dot(entry, batch_strides) + across * width * column_stride)
        filled = k.min(columns - across * width, width)
        for run in k.range(0, runs):
            start = corner + k.dot(k.unravel(run, depth[:-1]), depth_strides[:-1])
            packed_start = target + (panel * runs + run) * depth[-1] * width
            for is_dense in k.branches(column_stride.eq(1) & filled.eq(width)):
                for step in k.range(0, depth[-1]):
                    row, packed_row = start + step * depth_strides[-1], packed_start + step * width
                    packed_row.store(row.load(width) if is_dense else k.constant(0, I32, width))
                    if not is_dense:
                        for column in k.range(0, filled):
                            packed_row[column] = row[column * column_stride]
