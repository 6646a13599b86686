"""RNN, GRU and LSTM. The inputs of all steps are projected by one product, and one kernel then walks the sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.runtime.cpu.codegen import F32, I32, Builder, Pointer, Val, Vals, functions, native
from graphopt.runtime.cpu.ops.copy import contiguous, copy, reshaped
from graphopt.runtime.cpu.ops.panels import packed, panel_width
from graphopt.runtime.cpu.ops.products import matrix_product
from graphopt.runtime.cpu.ops.tiles import TILE_ROWS
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.recorded_loop import RecordedLoop
from graphopt.runtime.cpu.scheduler import MAX_LOOP_DEPTH
from graphopt.runtime.cpu.sizes import ceil_div, least, most
from graphopt.runtime.cpu.tape import CYCLES_PER_TASK, Tape
from graphopt.runtime.cpu.view import View, require

planner = Planners()

_ACTIVATIONS: dict[str, Callable[[Val], Val]] = {
    "sigmoid": functions.sigmoid,
    "tanh": functions.tanh,
    "relu": lambda x: x.k.max(x, 0),
}
_CELLS = {"RNN": (1, ("tanh",)), "GRU": (3, ("sigmoid", "tanh")), "LSTM": (4, ("sigmoid", "tanh", "tanh"))}
"""The number of gates, and the default activations."""

_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_BLOCK_ROWS = 4 * TILE_ROWS


class _Cell(NamedTuple):
    op: str
    activations: tuple[str, ...]
    resets_first: bool
    """A GRU that resets the state before its product, and so needs two products in each step."""
    tile_rows: int


@planner("RNN", "GRU", "LSTM", since=7)
def recurrence(
    tape: Tape,
    x: View,
    w: View,
    r: View,
    b: View | None = None,
    lengths: View | None = None,
    initial_h: View | None = None,
    initial_c: View | None = None,
    peepholes: View | None = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    clip: float | None = None,
    layout: int = 0,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[View]:
    assert tape.node is not None
    op, directions = tape.node.op, _DIRECTIONS[direction]
    gates, defaults = _CELLS[op]
    names = tuple([name.lower() for name in activations or defaults * directions][: len(defaults) * directions])
    require(names == names[: len(defaults)] * directions and len(names) >= len(defaults))
    require(set(names) <= set(_ACTIVATIONS) and peepholes is None and clip is None and not input_forget)
    require(x.rank == r.rank == 3 and x.size and r.size and x.dtype == w.dtype == r.dtype == F32)
    x = x.transposed((1, 0, 2)) if layout else x
    (steps, batch, width), hidden = x.shape, hidden_size or r.shape[2]
    require((w.shape, r.shape) == ((directions, gates * hidden, width), (directions, gates * hidden, hidden)))
    require(steps < 1 << 31)
    require(b is None or (b.shape, b.dtype) == ((directions, 2 * gates * hidden), F32))
    require(lengths is None or (lengths.shape, lengths.dtype) == ((batch,), I32))

    # The hidden state of even steps and that of odd ones, then an LSTM's cell, or a GRU's reset state and update gate.
    states = tape.empty((4, directions, batch, hidden), F32)
    state = [states.restrided(states.shape[1:], states.strides[1:], index * states.strides[0]) for index in range(3)]
    zero = View.of(np.zeros((), F32))
    for given, target in [(initial_h, state[0]), (initial_c, state[2])][: 1 + (op == "LSTM")]:
        source = zero.broadcast(target.shape) if given is None else given.transposed((1, 0, 2)) if layout else given
        require((source.shape, source.dtype) == (target.shape, F32) and (given is None or given.rank == 3))
        copy(tape, source, target)
    projected = matrix_product(tape, reshaped(tape, x, (steps * batch, width)), w.transposed((0, 2, 1)))
    weights = packed(tape, reshaped(tape, r, (directions, gates, hidden, hidden)).transposed((0, 1, 3, 2)), 2).data
    bias = contiguous(tape, zero.broadcast((directions, 2 * gates * hidden)) if b is None else b)
    counts = contiguous(tape, View.of_numbers([steps], (), I32).broadcast((batch,)) if lengths is None else lengths)
    y = tape.empty((steps, directions, batch, hidden), F32, (0, 2, 1, 3))

    tile_rows = 1 if batch <= 2 else TILE_ROWS // 2 if batch < 12 else TILE_ROWS
    cell = _Cell(op, names[: len(defaults)], op == "GRU" and not linear_before_reset, tile_rows)
    # Sequences are independent. If they are too few for the threads, each step is a command, shared by hidden units.
    block = least(ceil_div(batch * directions, tape.threads * cell.tile_rows) * cell.tile_rows, _BLOCK_ROWS)
    sequences = directions * ceil_div(batch, block)
    parts = least(tape.threads // sequences, weights.shape[2], gates * hidden * hidden // (8 * CYCLES_PER_TASK))
    parts = 1 if cell.resets_first or tape.loop_depth == MAX_LOOP_DEPTH else most(parts, 1)
    sizes = steps, directions, batch, hidden, int(direction == "reverse"), block, parts
    tensors = projected, weights, bias, counts, states, y
    if parts == 1:
        tape.launch(_walk(tensors, sizes, (0, steps), cell=cell), sequences)
    else:
        repetition = RecordedLoop(tape, steps, ())
        tape.launch(_walk(tensors, sizes, (repetition.trip, 1), cell=cell), sequences * parts)
        repetition.finish(())
    results = [y, state[0].restrided(state[0].shape, state[0].strides, steps % 2 * states.strides[0]), state[2]]
    return [y.transposed((2, 0, 1, 3)), *(view.transposed((1, 0, 2)) for view in results[1:])] if layout else results


@native
def _walk(k: Builder, tensors: tuple[Pointer, ...], sizes: Vals, span: Vals, *, cell: _Cell) -> None:
    """A task has one direction, a block of the batch, and a part of the hidden units. `span` is a step and a count."""
    projected, weights, bias, lengths, states, y = tensors
    steps, directions, batch, hidden, is_reversed, block, parts = sizes
    gates, panel = _CELLS[cell.op][0], panel_width(k.lanes)
    direction, number, part = k.unravel(k.task, (directions, (batch + block - 1) // block, parts))
    top, bottom, panels = number * block, k.min((number + 1) * block, batch), (hidden + (panel - 1)) // panel
    bias += direction * 2 * gates * hidden
    sums = k.stack(F32, cell.tile_rows * gates * panel)
    for row in k.range(top, bottom):
        k.require((lengths[row] > 0) & (lengths[row].to(steps.dtype) <= steps))

    def state(index: Val | int) -> Pointer:
        return states + (directions * index + direction) * batch * hidden

    def update(step: Val, row: Val, unit: Val, count: Val | None, products: Pointer, chosen: range) -> None:
        time = k.select((direction + is_reversed).eq(0), step, steps - 1 - step)
        inputs = projected + ((direction * steps + time) * batch + row) * gates * hidden
        old, new, memory, spare = (state(index) + (row * hidden + unit) for index in (step & 1, ~step & 1, 2, 3))

        def load(place: Pointer) -> Val:
            return place.load(k.lanes, count)

        x = [load(inputs + (hidden * gate + unit)) + load(bias + (hidden * gate + unit)) for gate in chosen]
        h = [load(products + gate * panel) + load(bias + (hidden * (gates + gate) + unit)) for gate in chosen]
        activations = [_ACTIVATIONS[name] for name in cell.activations]
        is_active = time < lengths[row].to(time.dtype)
        if cell.op == "RNN":
            value = activations[0](x[0] + h[0])
        elif cell.op == "LSTM":
            admitted, shown, kept = (activations[0](x[gate] + h[gate]) for gate in range(3))
            content = k.fma(kept, load(memory), admitted * activations[1](x[3] + h[3]))
            memory.store(k.select(is_active, content, load(memory)), count)
            value = shown * activations[2](content)
        elif len(chosen) == 1:
            value = k.fma(load(spare), load(old), (1 - load(spare)) * activations[1](x[0] + h[0]))
        else:
            kept, reset = (activations[0](x[gate] + h[gate]) for gate in range(2))
            if cell.resets_first:
                memory.store(reset * load(old), count)
                spare.store(kept, count)
                return
            value = k.fma(kept, load(old), (1 - kept) * activations[1](k.fma(reset, h[2], x[2])))
        new.store(k.select(is_active, value, load(old)), count)
        output = y + (((time * batch + row) * directions + direction) * hidden + unit)
        output.store(k.select(is_active, value, 0), count)

    begin, end = panels * part // parts, panels * (part + 1) // parts
    for step in k.range(span[0], span[0] + span[1]):
        for chosen in (range(2), range(2, 3)) if cell.resets_first else (range(gates),):
            left = state(2 if chosen.start else step & 1)
            for index in k.range(begin, end):
                # Back and forth, so that a step begins with the weights that the last one left in the cache.
                column = k.select((step & 1).eq(0), index, begin + end - 1 - index)
                rights = {
                    gate: weights + ((direction * gates + gate) * panels + column) * hidden * panel for gate in chosen
                }
                for first in k.range(top, bottom, cell.tile_rows):
                    lefts = [left + k.min(first + row, bottom - 1) * hidden for row in range(cell.tile_rows)]
                    _multiply(k, lefts, rights, hidden, sums, gates)
                    for row in k.range(first, k.min(first + cell.tile_rows, bottom)):
                        for lane, count in k.vectors(0, k.min(hidden - column * panel, panel)):
                            products = sums + ((row - first) * gates * panel + lane)
                            update(step, row, column * panel + lane, count, products, chosen)


def _multiply(
    k: Builder, lefts: Sequence[Pointer], rights: dict[int, Pointer], depth: Val, target: Pointer, gates: int
) -> None:
    """Some rows times one panel of each gate, into `target[row, gate, column]`. The sums fill the registers."""
    panel, chosen, together = panel_width(k.lanes), list(rights), TILE_ROWS // len(lefts)
    for group in (chosen[start : start + together] for start in range(0, len(chosen), together)):
        sums = {(row, gate): k.var(k.constant(0, F32, panel)) for row in range(len(lefts)) for gate in group}
        for index in k.range(0, depth):
            for gate in group:
                vector = (rights[gate] + index * panel).load(panel)
                for row, left in enumerate(lefts):
                    sums[row, gate].value = k.fma(left[index], vector, sums[row, gate].value)
        for (row, gate), total in sums.items():
            (target + (row * gates + gate) * panel).store(total.value)
