"""RNN, GRU and LSTM. One driver walks the sequence; each operator supplies the cell that makes a step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    sigmoid,
    softplus,
    softsign,
    thresholded_relu,
)
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

Activation: TypeAlias = Callable[[Array], Array]
States: TypeAlias = tuple[Array, ...]
Cell: TypeAlias = Callable[[Array, States], States]
"""From one step's projected input and the states, the hidden one first, to the next states."""

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "relu": (relu, {}),
    "tanh": (lambda xp, x: xp.tanh(x), {}),
    "sigmoid": (sigmoid, {}),
    "softsign": (softsign, {}),
    "softplus": (softplus, {}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (thresholded_relu, {"alpha": 1.0}),
    "elu": (elu, {"alpha": 1.0}),
    "affine": (lambda xp, x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
}
_RUNS_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _activations(
    xp: Namespace, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """The alphas and betas go, in order, to those functions that take one."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}
    result: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(supplies[key], default) for key, default in defaults.items()}
        result.append(functools.partial(function, xp, **parameters))
    return result


class _Recurrence:
    GATES: ClassVar[int]
    STATES: ClassVar[int] = 1
    DEFAULT_ACTIVATIONS: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        xp: Namespace,
        *,
        direction: str,
        hidden_size: int | None = None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        layout: int = 0,
        input_forget: int = 0,
        linear_before_reset: int = 0,
    ) -> None:
        if direction not in _RUNS_BACKWARDS:
            raise ValueError(f"unknown direction {direction!r}")
        self._xp = xp
        self._runs_backwards = _RUNS_BACKWARDS[direction]
        each, directions = len(self.DEFAULT_ACTIVATIONS), len(self._runs_backwards)
        names = activations or self.DEFAULT_ACTIVATIONS * directions
        if len(names) < each * directions:
            raise ValueError(f"{each * directions} activations are needed, not {len(names)}")
        functions = _activations(xp, names, activation_alpha, activation_beta)
        self._activations = [functions[i * each : (i + 1) * each] for i in range(directions)]
        self._hidden_size = hidden_size
        self._clip = clip
        self._batch_first = layout
        self._input_forget = input_forget
        self._linear_before_reset = linear_before_reset

    def __call__(
        self,
        x: Array,
        w: Array,
        r: Array,
        b: Array | None = None,
        lengths: Array | None = None,
        initial_h: Array | None = None,
        initial_c: Array | None = None,
        peepholes: Array | None = None,
    ) -> tuple[Array, ...]:
        xp, dtype = self._xp, x.dtype
        if (x.ndim, r.ndim) != (3, 3):
            raise ValueError("X and R must have rank 3")
        x = widen(x.swapaxes(0, 1) if self._batch_first else x)
        steps, batch, width = x.shape
        directions, hidden = len(self._runs_backwards), self._hidden_size or r.shape[2]
        gates = self.GATES * hidden

        def operand(name: str, array: Array | None, *shape: int) -> Array:
            if array is not None and array.shape != shape:
                raise ValueError(f"{name} must have the shape {list(shape)}, not {list(array.shape)}")
            return xp.zeros(shape, x.dtype) if array is None else widen(array)

        w, r = operand("W", w, directions, gates, width), operand("R", r, directions, gates, hidden)
        b = operand("B", b, directions, 2 * gates)
        if peepholes is not None:
            peepholes = operand("P", peepholes, directions, 3 * hidden)
        initial = [
            operand("an initial state", state, batch, directions, hidden).swapaxes(0, 1)
            if self._batch_first
            else operand("an initial state", state, directions, batch, hidden)
            for state in (initial_h, initial_c)[: self.STATES]
        ]
        active = None if lengths is None else self._active_steps(operand("sequence_lens", lengths, batch), steps)

        y = xp.empty((steps, directions, batch, hidden), x.dtype)
        finals = []
        rows = x.reshape(steps * batch, width)
        for i, backwards in enumerate(self._runs_backwards):
            own_peepholes = None if peepholes is None else peepholes[i]
            cell, bias = self._cell(r[i].T, b[i, :gates], b[i, gates:], own_peepholes, self._activations[i])
            projected = (rows @ w[i].T + bias).reshape(steps, batch, gates)
            finals.append(self._walk(cell, projected, tuple(state[i] for state in initial), active, backwards, y[:, i]))
        results = [y, *(xp.stack(states) for states in zip(*finals, strict=True))]
        if self._batch_first:
            results = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in results[1:])]
        return tuple(result.astype(dtype, copy=False) for result in results)

    def _active_steps(self, lengths: Array, steps: int) -> Array:
        if self._xp is np and ((lengths < 0) | (lengths > steps)).any():
            raise ValueError(f"sequence_lens must lie between 0 and {steps}")
        active: Array = self._xp.arange(steps)[:, None, None] < lengths[:, None]
        return active

    def _walk(
        self, cell: Cell, projected: Array, states: States, active: Array | None, backwards: bool, y: Array
    ) -> States:
        """Fill `y` and return the last states. Past its length, a sequence keeps its states and outputs zeros."""
        xp = self._xp
        for t in range(len(projected))[:: -1 if backwards else 1]:
            updated = cell(projected[t], states)
            if active is None:
                y[t], states = updated[0], updated
            else:
                y[t] = xp.where(active[t], updated[0], 0)
                states = tuple(xp.where(active[t], new, old) for new, old in zip(updated, states, strict=True))
        if active is not None:  # as in onnxruntime, a sequence of no steps ends in zeros
            states = tuple(xp.where(active.any(axis=0), state, 0) for state in states)
        return states

    def _clipped(self, activation: Activation) -> Activation:
        limit = self._clip
        return activation if limit is None else lambda x: activation(self._xp.clip(x, -limit, limit))

    def _cell(
        self, r: Array, w_bias: Array, r_bias: Array, peepholes: Array | None, activations: list[Activation]
    ) -> tuple[Cell, Array]:
        """One direction's cell, and the bias that can be added to all of its inputs beforehand."""
        raise NotImplementedError


@KERNELS.add("RNN", since=7)
class RNN(_Recurrence):
    GATES = 1
    DEFAULT_ACTIVATIONS = ("Tanh",)

    def _cell(
        self, r: Array, w_bias: Array, r_bias: Array, peepholes: Array | None, activations: list[Activation]
    ) -> tuple[Cell, Array]:
        activate = self._clipped(activations[0])
        return lambda x, states: (activate(x + states[0] @ r),), w_bias + r_bias


@KERNELS.add("GRU", since=7)
class GRU(_Recurrence):
    GATES = 3  # update, reset, hidden
    DEFAULT_ACTIVATIONS = ("Sigmoid", "Tanh")

    def _cell(
        self, r: Array, w_bias: Array, r_bias: Array, peepholes: Array | None, activations: list[Activation]
    ) -> tuple[Cell, Array]:
        gate, activate = map(self._clipped, activations)
        n = len(r)
        r_gates, r_hidden, hidden_bias = r[:, : 2 * n], r[:, 2 * n :], r_bias[2 * n :]

        def cell(x: Array, states: States) -> States:
            (h,) = states
            gates = gate(x[:, : 2 * n] + h @ r_gates)
            update, reset = gates[:, :n], gates[:, n:]
            if self._linear_before_reset:
                memory = reset * (h @ r_hidden + hidden_bias)
            else:
                memory = (reset * h) @ r_hidden + hidden_bias
            return ((1 - update) * activate(x[:, 2 * n :] + memory) + update * h,)

        return cell, self._xp.concatenate([w_bias[: 2 * n] + r_bias[: 2 * n], w_bias[2 * n :]])


@KERNELS.add("LSTM", since=7)
class LSTM(_Recurrence):
    GATES = 4  # input, output, forget, cell
    STATES = 2
    DEFAULT_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")

    def _cell(
        self, r: Array, w_bias: Array, r_bias: Array, peepholes: Array | None, activations: list[Activation]
    ) -> tuple[Cell, Array]:
        gate, activate, squash = self._clipped(activations[0]), self._clipped(activations[1]), activations[2]
        n = len(r)
        i, o, f = slice(n), slice(n, 2 * n), slice(2 * n, 3 * n)

        def cell(x: Array, states: States) -> States:
            h, c = states
            z = x + h @ r
            if peepholes is not None:
                z[:, i] += peepholes[i] * c
                z[:, f] += peepholes[f] * c
            gates = gate(z[:, : 3 * n])
            kept = 1 - gates[:, i] if self._input_forget else gates[:, f]
            c = kept * c + gates[:, i] * activate(z[:, 3 * n :])
            shown = gates[:, o] if peepholes is None else gate(z[:, o] + peepholes[o] * c)
            return shown * squash(c), c

        return cell, w_bias + r_bias
