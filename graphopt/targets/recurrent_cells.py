"""RNN, GRU and LSTM as a Loop over plain arithmetic, for runtimes whose own layer is wrong."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphopt.ir import Array, DType, Node, TensorType, Value, dims
from graphopt.rewrite import Ops, Rewriter, known, require
from graphopt.targets.recurrences import in_reverse, length_of

Gate: TypeAlias = Callable[[int, Value], tuple[Value, Value]]
"""Given a gate's number and a state: what the step's input, and what that state, add to the gate."""

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_BIAS, _LENGTHS, _STATES, _PEEPHOLES = 3, 4, (5, 6), 7


def write_as_loop(node: Node, rewriter: Rewriter) -> None:
    """Replace a recurrent layer by one product for all of its inputs, and a Loop over the steps."""
    directions, x, graph = _BACKWARDS[node.get("direction")], node.operands[0], node.graph
    usual = _ACTIVATIONS[node.op] * len(directions)
    require(node.opset >= 11 and node.input(_LENGTHS) is None, "the sequences may differ in length")
    require(tuple(node.get("activations") or usual)[: len(usual)] == usual, "it has other activations")
    is_plain = not (node.get("layout") or node.get("input_forget") or node.input(_PEEPHOLES))
    require(is_plain and node.get("clip") is None, "it has a rare setting")
    weights, recurrences = (known(value.array, "a weight") for value in node.operands[1:3])
    _, gates, hidden = recurrences.shape
    given = node.input(_BIAS)
    biases = known(given.array, "the bias") if given else np.zeros((len(directions), 2 * gates), weights.dtype)
    initials = [node.input(slot) for slot in _STATES[: 2 if node.op == "LSTM" else 1]]
    rewriter.begin(node)
    op = rewriter.builder(node)

    def insert() -> None:
        for staged in op.staged:
            if not staged.alive:
                graph.insert(staged, node)

    length = length_of(op, x, 0)
    zeros = op.Expand(op.constant(0, x.dtype), op.Concat(op.Gather(op.Shape(x), [1]), [hidden], axis=0))
    results: list[list[Value]] = []
    for index, backwards in enumerate(directions):
        input_bias, state_bias = np.split(biases[index], 2)
        rows = op.Add(op.MatMul(in_reverse(op, x, 0, length) if backwards else x, weights[index].T), input_bias)
        states = [op.Gather(initial, index) if initial else zeros for initial in initials]
        insert()  # the body reads `rows` from outside
        types = [TensorType(x.dtype, (dims.unknown(), hidden)) for _ in states]
        step = functools.partial(_step, node, rows, recurrences[index].T, state_bias)
        body = op.body(step, TensorType(DType.INT64, ()), TensorType(DType.BOOL, ()), *types)
        *finals, steps = op.node("Loop", length, np.True_, *states, body=body, outputs=len(states) + 1).outputs
        steps = in_reverse(op, steps, 0, length) if backwards else steps
        results.append([op.Unsqueeze(steps, axes=[1]), *(op.Unsqueeze(final, axes=[0]) for final in finals)])
    joined = [op.Concat(*parts, axis=0 if slot else 1) for slot, parts in enumerate(zip(*results, strict=True))]
    insert()
    for old, new in zip(node.outputs, joined, strict=False):
        if old.users:
            graph.supersede(old, new)
    graph.remove(node)


def _step(
    node: Node, rows: Value, weight: Array, bias: Array, op: Ops, trip: Value, condition: Value, *states: Value
) -> list[Value]:
    hidden, row = len(weight), op.Gather(rows, trip)

    def gate(index: int, state: Value) -> tuple[Value, Value]:
        start, end = index * hidden, (index + 1) * hidden
        return op.Slice(row, [start], [end], [1]), op.Add(op.MatMul(state, weight[:, start:end]), bias[start:end])

    following = _cell(node, op, gate, states)
    return [op.Identity(condition), *following, op.Identity(following[0])]


def _cell(node: Node, op: Ops, gate: Gate, states: Sequence[Value]) -> list[Value]:
    state = states[0]
    if node.op == "RNN":
        return [op.Tanh(op.Add(*gate(0, state)))]
    if node.op == "LSTM":
        admit, emit, forget = (op.Sigmoid(op.Add(*gate(index, state))) for index in range(3))
        memory = op.Add(op.Mul(forget, states[1]), op.Mul(admit, op.Tanh(op.Add(*gate(3, state)))))
        return [op.Mul(emit, op.Tanh(memory)), memory]
    update, reset = (op.Sigmoid(op.Add(*gate(index, state))) for index in range(2))
    resets_last = node.get("linear_before_reset")
    of_row, of_state = gate(2, state if resets_last else op.Mul(reset, state))
    candidate = op.Tanh(op.Add(of_row, op.Mul(reset, of_state) if resets_last else of_state))
    return [op.Add(candidate, op.Mul(update, op.Sub(state, candidate)))]
