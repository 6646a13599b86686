"""Embedding lookups that decode only the rows that they fetch, with standard operators."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.passes.quantization.emit import Emitter
from graphopt.passes.quantization.layers import Layer
from graphopt.passes.quantization.rounding import Grid


def packed_table(codes: Array, steps: Array, zeros: Array) -> list[Array]:
    """Gather takes no 4-bit type. So a byte holds a number from each half of a block."""
    halves = codes.view(np.uint8).reshape(*steps.shape, 2, -1)
    return [halves[:, :, 0] | halves[:, :, 1] << 4, steps, zeros.astype(np.uint8)]


def write_lookup(layer: Layer, stored: list[Value], width: int, grid: Grid) -> None:
    """`stored` has the integers, the scales and the zero points, each with a row for each index."""
    emit, blocks = Emitter(layer.node), width // (grid.block or width)

    def reshaped(rows: Value, *tail: int) -> Value:
        return emit("Reshape", rows, np.array([0] * (layer.input.rank or 0) + [*tail], np.int64))

    rows = emit("Cast", emit.node("Gather", stored[0], layer.input, name=layer.node.name).output, to=DType.FLOAT)
    steps = emit("Gather", stored[1], layer.input)
    if not grid.block:
        return emit.replace(emit("Mul", rows, reshaped(steps, 1)))
    if grid.dtype.bits < 8:
        high = emit("Floor", emit("Mul", rows, np.float32(1 / 16)))
        rows = emit("Concat", emit("Sub", rows, emit("Mul", high, np.float32(16))), high, axis=-1)
        zeros = emit("Cast", emit("Gather", stored[2], layer.input), to=DType.FLOAT)
        rows = emit("Sub", rows, reshaped(zeros, blocks, 1))
    else:
        rows = reshaped(rows, blocks, grid.block)
    return emit.replace(reshaped(emit("Mul", rows, reshaped(steps, blocks, 1)), width))
