"""KV cache updates: TensorScatter, and the Append into which lowering fuses it with its Pad and Where."""

from __future__ import annotations

import math

import numpy as np

from graphopt.ir import Array
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import BOOL, I32, I64, Builder, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.copy import FEED_CYCLES, as_bits, contiguous, duplicate
from graphopt.runtime.cpu.ops.gather import changeable
from graphopt.runtime.cpu.ops.groups import DOMAIN
from graphopt.runtime.cpu.ops.strided_loops import count_of, move_row, spread
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import least
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.registry import Kernels, run_operator
from graphopt.runtime.strides import coalesce

KERNELS = Kernels()
planner = Planners()


@planner("TensorScatter", since=24)
def tensor_scatter(
    tape: Tape, cache: View, update: View, starts: View | None = None, *, axis: int = -2, mode: str = "linear"
) -> View:
    require(mode in ("linear", "circular"))
    starts = View.of(np.zeros((), I64)).broadcast(cache.shape[:1]) if starts is None else starts
    return _written(tape, changeable(tape, cache), update, starts, axis, wraps=mode == "circular")


@KERNELS.add("Append", domain=DOMAIN, since=0, host_inputs=[4, 5])
def append_with_numpy(
    past: Array, update: Array, starts: Array, kept: Array, pads: Array | None = None, used: Array | None = None
) -> Array:
    grown = past if pads is None else run_operator("Pad", past, pads)
    result: Array = run_operator("TensorScatter", np.where(kept, grown, np.zeros((), past.dtype)), update, starts)
    return result


@planner(f"{DOMAIN}::Append", since=0)
def append(
    tape: Tape, past: View, update: View, starts: View, kept: View, pads: View | None = None, used: View | None = None
) -> View:
    """It copies the rows that are kept once, or not at all where they lie in the result's buffer already.

    There it leaves alone what follows the `used` rows, which may be nearly all of a buffer for the longest text.
    """
    *others, growth, last = [0] * 2 * past.rank if pads is None else tape.sizes(pads)
    require(past.rank > 2 and len(others) == 2 * past.rank - 2 and not any(others) and not last and growth >= 0)
    *outer, length, width = past.shape
    shape = (*outer, length + growth, width)
    kept = kept.broadcast(shape)
    result, holds_past = tape.result(0, shape, past.dtype, None)
    require(kept.dtype == BOOL and result.size and (width == 1 or (kept.strides[-1], result.strides[-1]) == (0, 1)))
    source = result if holds_past else past if past.strides[-1] == 1 else duplicate(tape, past)
    tensors = as_bits(source), as_bits(result), kept
    strides = tuple([view.strides[:-1] for view in tensors])
    rows = shape[-2]
    if holds_past and used is not None:
        (end,) = tape.sizes(used)
        rows = least(end, rows) if end >= 0 else rows
    call = _keep_rows(tensors, (*outer, rows, width), strides, length, in_place=holds_past)
    count = math.prod(outer) * rows
    tape.launch(call, tape.tasks(count, count * (2 if holds_past else width * FEED_CYCLES)))
    return _written(tape, result, update, starts, -2, wraps=False)


def _written(tape: Tape, cache: View, update: View, starts: View, axis: int, *, wraps: bool) -> View:
    axis = normalize_axis(axis, cache.rank)
    require(axis and (update.dtype, update.rank) == (cache.dtype, cache.rank))
    require(all(update.shape[other] == cache.shape[other] for other in range(cache.rank) if other != axis))
    require(update.size and update.shape[axis] <= cache.shape[axis])
    require(starts.dtype in (I32, I64) and starts.shape == cache.shape[:1])
    order = (0, axis, *range(1, axis), *range(axis + 1, cache.rank))
    source, target = contiguous(tape, update.transposed(order)), cache.transposed(order)
    rows, (steps,) = coalesce(target.shape[2:], target.strides[2:], rank=2)
    sizes = *source.shape[:2], target.shape[1], starts.strides[0], *target.strides[:2]
    call = _write_steps(as_bits(source), as_bits(target), starts, sizes, rows, steps, wraps=wraps)
    tape.launch(call, tape.tasks(source.shape[0], update.size // 4))
    return cache


@native
def _keep_rows(
    k: Builder, tensors: tuple[Pointer, ...], shape: Vals, strides: tuple[Vals, ...], length: Val, *, in_place: bool
) -> None:
    """A row that is not kept, or lies beyond the past's `length`, becomes zeros."""
    *outer, rows, width = shape
    start, stop = k.share(count_of(k, outer) * rows)
    for entry in k.range(start // rows, (stop + rows - 1) // rows):
        at = k.unravel(entry, outer)
        planes = [tensor + k.dot(at, steps[:-1]) for tensor, steps in zip(tensors, strides, strict=True)]
        for row in k.range(k.max(start - entry * rows, 0), k.min(stop - entry * rows, rows)):
            source, target, kept = (plane + row * steps[-1] for plane, steps in zip(planes, strides, strict=True))
            for is_kept in k.branches(kept[0] & (row < length)):
                if not (is_kept and in_place):
                    move_row(k, source if is_kept else k.constant(0, target.dtype), target, width)


@native
def _write_steps(
    k: Builder, source: Pointer, target: Pointer, starts: Pointer, sizes: Vals, rows: Vals, steps: Vals, *, wraps: bool
) -> None:
    batch, length, capacity, start_stride, entry_stride, step_stride = sizes
    for entry in k.range(*k.share(batch)):
        start = starts[entry * start_stride].to(I64)
        k.require((start >= 0) & (start < 1 << 62 if wraps else start <= capacity - length))
        for step in k.range(0, length):
            at = (start + step) % capacity if wraps else start + step
            block = source + (entry * length + step) * count_of(k, rows)
            spread(k, block, target + (entry * entry_stride + at * step_stride), rows, steps)
