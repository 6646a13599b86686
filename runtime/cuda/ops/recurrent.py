"""LSTM: one product for the inputs of all time steps, and then one kernel for each step."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphopt.ir import Node
from graphopt.runtime.cuda.gpu import NULL, DeviceArray, Gpu
from graphopt.runtime.cuda.matmul import matmul
from graphopt.runtime.cuda.ops.registry import tuned
from graphopt.runtime.kernels.support import compute_type
from graphopt.runtime.registry import Step

_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_USUAL_ACTIVATIONS = ("sigmoid", "tanh", "tanh")
_LARGEST_FUSED_BATCH = 8
"""The kernel reads the weights once for each entry of the batch. Beyond this size, a cuBLAS call is cheaper."""


def _is_plain(node: Node, directions: int) -> bool:
    activations = tuple(name.lower() for name in node.get("activations") or ())
    unusual = node.get("clip") is not None or node.get("input_forget") or node.get("layout") or node.input(7)
    return not unusual and activations in ((), _USUAL_ACTIVATIONS * directions)


@tuned("LSTM")
def bind_lstm(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    directions, element = _DIRECTIONS.get(node.get("direction")), node.operands[0].dtype
    if directions is None or not element.is_float or not _is_plain(node, directions):
        return None
    if any(value and value.dtype is not element for slot, value in enumerate(node.inputs) if slot != 4):
        return None
    dtype = compute_type(element.numpy)  # the state is never rounded
    kernel, is_reversed = gpu.kernel("lstm", "lstm_step", dtype), int(node.get("direction") == "reverse")
    declared_hidden, check_lengths = node.get("hidden_size"), gpu.index_checker(node)

    def step(*inputs: Any) -> Any:
        operands: tuple[DeviceArray, ...] = (*inputs, None, None, None, None)
        x, w, r, bias, lengths, state, cell = operands[:7]
        if x.ndim != 3 or r.ndim != 3 or not x.size or not r.size:
            return shared(*inputs)
        (steps, batch, width), hidden = x.shape, declared_hidden or r.shape[2]
        states = (directions, batch, hidden)
        weights = (directions, 4 * hidden, width), (directions, 4 * hidden, hidden), (directions, 8 * hidden)
        given = zip((w, r, bias, lengths, state, cell), (*weights, (batch,), states, states), strict=True)
        if any(array is not None and array.shape != shape for array, shape in given):
            return shared(*inputs)
        if lengths is not None:
            lengths = lengths.astype(np.int32, copy=False)
            check_lengths(lengths, steps + 1, lowest=0)

        x, w, r = (gpu.contiguous(a.astype(dtype, copy=False)) for a in (x, w, r))
        bias = None if bias is None else bias.astype(dtype, copy=False)
        state, cell = (gpu.xp.zeros(states, dtype) if a is None else a.astype(dtype, "C") for a in (state, cell))
        projected = matmul(gpu, x, w.reshape(-1, width).T)
        y = (gpu.empty if lengths is None else gpu.xp.zeros)((steps, *states), dtype)
        size, spare = (steps, batch, hidden, directions, is_reversed), gpu.empty(states, dtype)
        fused, bias, lengths = batch <= _LARGEST_FUSED_BATCH, gpu.optional(bias), gpu.optional(lengths)
        team = gpu.team_for(state.size, min(hidden, 256)) if fused else 1
        for time in range(steps):
            recurrent: DeviceArray = NULL if fused else matmul(gpu, state, r.swapaxes(1, 2))
            gpu.for_rows(
                kernel, cell.size, team, projected, r, recurrent, bias, lengths, state, spare, cell, y, *size, time
            )
            state, spare = spare, state
        return tuple([array.astype(element.numpy, copy=False) for array in (y, state, cell)])

    return step
