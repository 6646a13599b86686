"""RNN, GRU and LSTM, for runtimes that get some of their forms wrong."""

from collections.abc import Sequence

from graphopt.ir import Model, Node, Value
from graphopt.manager import graph_pass
from graphopt.rewrite import Match, Ops, P, known, require, rule

RECURRENT = ("GRU", "LSTM", "RNN")

_LENGTHS, _STATES = 4, (5, 6)


def batch_operands(node: Node) -> dict[int, tuple[Value, int]]:
    """The operands that have a batch axis, with that axis, by slot."""
    axis = 0 if node.get("layout") else 1
    axes = {0: axis, _LENGTHS: 0, **dict.fromkeys(_STATES, axis)}
    return {slot: (value, axes[slot]) for slot in axes if (value := node.input(slot))}


def length_of(op: Ops, value: Value, axis: int) -> Value:
    return op.Gather(op.Shape(value), axis)


def in_reverse(op: Ops, value: Value, axis: int, length: Value) -> Value:
    """A value in reverse order. tract 0.23 has neither a Slice nor a Range that counts down a dynamic size."""
    return op.Gather(value, op.Sub(op.Sub(length, 1), op.Range(0, length, 1)), axis=axis)


def runs_backwards(node: Node) -> str | None:
    """tract 0.23 and MNN 3.6 run such a layer forwards, with no error."""
    is_reversed = node.op in RECURRENT and node.get("direction") == "reverse"
    return f"{node.op} in reverse is not supported" if is_reversed else None


def batch_comes_first(node: Node) -> str | None:
    """MNN 3.6 ignores the layout."""
    return f"{node.op} with the batch first is not supported" if node.op in RECURRENT and node.get("layout") else None


@rule(P.op(RECURRENT, direction="reverse"), opset=11, grows=True, trust_shape=True)
def unreverse_recurrence(m: Match, op: Ops) -> Sequence[Value]:
    """A recurrent layer that runs in reverse is one that runs forwards over the reversed steps."""
    node, steps = m.root, m.root.operands[0]
    require(node.input(_LENGTHS) is None, "the sequences may differ in length")
    axis = 1 if node.get("layout") else 0
    length = length_of(op, steps, axis)
    settings = {**node.attributes, "direction": None}
    forward = op.node(
        node.op, in_reverse(op, steps, axis, length), *node.inputs[1:], outputs=len(node.outputs), **settings
    )
    return [in_reverse(op, forward.output, axis, length), *forward.outputs[1:]]


@graph_pass
def name_recurrent_outputs(model: Model) -> None:
    """Give a recurrent layer all of its outputs. tract 0.23 and MNN 3.6 otherwise crash, or confuse them."""
    for node in (node for node in model.graph.walk() if node.op in RECURRENT):
        while len(node.outputs) < len(known(node.schema).outputs):
            node.graph.add_output(node)
        for value in node.outputs:
            value.omitted = False
