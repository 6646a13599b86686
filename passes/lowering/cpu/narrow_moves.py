"""Operators that only pick or move elements, done on bytes where their result is quantized anyway."""

from __future__ import annotations

from graphopt.ir import Model, Node, TensorType, Value
from graphopt.manager import Context, graph_pass
from graphopt.ops import Trait, operators_with
from graphopt.passes.lowering.cpu.codes import NodeInserter, dequantized, quantized_by
from graphopt.passes.lowering.cpu.groups import is_builtin
from graphopt.passes.lowering.cpu.scope import executed_graphs

_ON_FIRST_OPERAND = frozenset({*operators_with(Trait.RESHAPING), "DepthToSpace", "Slice", "SpaceToDepth", "Transpose"})


@graph_pass
def narrow_moves(model: Model, context: Context) -> None:
    """Quantize before a MaxPool, a Concat or a reshaping, and not after. It keeps every bit.

    Quantizing what has been dequantized from the same grid gives back the codes, so that usually nothing is left of it.
    """
    for graph in executed_graphs(model):
        pending = [node for node in graph if node.op == "QuantizeLinear"][::-1]
        while pending:
            node = pending.pop()
            if (codes := quantized_by(model, node)) is None or codes.grid is None:
                continue
            source, move = dequantized(model, node.operands[0]), node.operands[0].producer
            if source is not None and source.grid == codes.grid and not node.output.is_output:
                graph.replace_uses(node.output, source.value)
                NodeInserter(node).remove()
            elif move is not None and move.graph is graph and (slots := _data_slots(model, move)):
                pending += _hoist(node, move, slots)
            else:
                continue
            context.count("narrow_moves")


def _data_slots(model: Model, move: Node) -> range:
    """The operands to quantize in its place. None of them, unless it is a move and they all come from bytes."""
    if len(move.outputs) != 1 or move.output.sole_user is None or not is_builtin(model, move):
        return range(0)
    slots = range(len(move.inputs) if move.op == "Concat" else move.op in _ON_FIRST_OPERAND or move.op == "MaxPool")
    sources = [dequantized(model, move.input(slot)) for slot in slots]
    # With an ordinary scale no element is NaN, which a maximum would treat differently.
    return slots if all(source is not None and source.grid is not None for source in sources) else range(0)


def _hoist(quantize: Node, move: Node, slots: range) -> list[Node]:
    """Return the QuantizeLinear nodes that this adds."""
    write, dtype = NodeInserter(quantize), quantize.output.dtype
    added: list[Node] = []
    inputs: list[Value | None] = list(move.inputs)
    for slot in slots:
        codes = write("QuantizeLinear", move.operands[slot], *quantize.inputs[1:], **quantize.attributes)
        codes.type, inputs[slot] = TensorType(dtype, move.operands[slot].shape), codes
        added += filter(None, [codes.producer])
    write.replace(quantize.output, write(move.op, *inputs, dtype=dtype, **move.attributes))
    return added
