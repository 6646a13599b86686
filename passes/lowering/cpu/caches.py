"""Fuses a KV cache update (grow, clear and write, as in GroupQueryAttention) into one node."""

from __future__ import annotations

from graphopt.ir import Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.cpu.groups import is_builtin
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.runtime.cpu.ops.groups import DOMAIN


@graph_pass
def group_cache_updates(model: Model, context: Context) -> None:
    """Replace `TensorScatter(Where(kept, Pad(past, pads), 0), update, starts)` by an Append. The Pad is optional."""
    for graph in executed_graphs(model):
        for node in graph:
            if node.op != "TensorScatter" or not is_builtin(model, node) or not _writes_rows(node):
                continue
            where = _feeding(model, node, 0, "Where")
            if where is None or not _is_zero(where.operands[2]) or not _is_by_rows(where.operands[0]):
                continue
            pad = _feeding(model, where, 1, "Pad")
            pad = pad if pad and len(pad.operands) == 2 and pad.get("mode") == "constant" else None
            past, *pads = pad.operands if pad else where.operands[1:2]
            inputs = [past, *node.operands[1:], where.operands[0], pads[0] if pads else None, _rows_read(node)]
            merged = graph.add_node("Append", inputs, domain=DOMAIN, name=node.name, before=node).output
            merged.type = node.output.type
            graph.replace_uses(node.output, merged)
            for old in filter(None, (node, where, pad)):
                graph.remove(old)
            context.count("group_cache_updates")


def _writes_rows(node: Node) -> bool:
    is_last_but_one = node.get("axis") in (-2, (node.output.rank or 0) - 2)
    return len(node.operands) == 3 and node.get("mode") == "linear" and is_last_but_one


def _feeding(model: Model, node: Node, slot: int, op: str) -> Node | None:
    """The producer of an operand that nothing else reads."""
    value = node.operands[slot]
    producer = value.producer
    if producer is None or producer.op != op or value.sole_user is None or node.inputs.count(value) > 1:
        return None
    return producer if producer.graph is node.graph and is_builtin(model, producer) else None


def _rows_read(scatter: Node) -> Value | None:
    """Where the Slice ends through which alone the model reads the new cache."""
    readers = [user for user in scatter.output.users if not user.is_marker and user.op != "Shape"]
    if len(readers) != 1 or (reader := readers[0]).op != "Slice" or reader.graph is not scatter.graph:
        return None
    starts, ends, axes, steps = map(reader.input, range(1, 5))
    is_by_rows = axes is not None and axes.ints in ((-2,), ((scatter.output.rank or 0) - 2,))
    if not (is_by_rows and starts and starts.ints == (0,)) or (steps and steps.ints != (1,)):
        return None
    return None if ends is None or _depends_on(ends, scatter) else ends


def _depends_on(value: Value, node: Node) -> bool:
    pending, seen = [value.producer], set()
    while pending:
        if (source := pending.pop()) is node or (source and source.bodies):
            return True
        if source is not None and source not in seen:
            seen.add(source)
            pending += [operand.producer for operand in source.operands]
    return False


def _is_zero(value: Value) -> bool:
    return value.array is not None and value.rank == 0 and not any(value.array.tobytes())


def _is_by_rows(kept: Value) -> bool:
    return bool(kept.shape and kept.shape[-1] == 1)
