"""Counts the FLOPs and the peak memory of one run of a graph with inferred shapes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from graphopt.ir import Graph, Model, Node, Value
from graphopt.ops.costs import Uncountable, cost_of

_ENDLESS = 2**31 - 1
"""Exporters write a while loop with the largest trip count that its type holds."""


@dataclass
class Tally:
    multiply_adds: Counter[str] = field(default_factory=Counter)
    flops: Counter[str] = field(default_factory=Counter)
    """Two for a multiply-add, and one for any other operation. Both counters are by operator."""
    peak_bytes: int = 0
    peak_at: Node | None = None
    unsized_values: int = 0
    """Those that the peak leaves out."""
    uncounted: list[tuple[Node, str]] = field(default_factory=list)
    guesses: list[tuple[Node, str]] = field(default_factory=list)
    """Control flow that depends on the data, and how it was counted."""

    def include(self, body: Tally, times: int) -> None:
        self.multiply_adds.update({op: count * times for op, count in body.multiply_adds.items()})
        self.flops.update({op: count * times for op, count in body.flops.items()})
        self.unsized_values += body.unsized_values
        self.uncounted += body.uncounted
        self.guesses += body.guesses


def tally(model: Model) -> Tally:
    """Nodes run in their order. A value lives from its node to its last reader, and none shares another's memory."""
    return _count_graph(model, model.graph, set())


def _count_graph(model: Model, graph: Graph, weights: set[Value]) -> Tally:
    """`weights` gathers what is computed from weights alone, which is not an activation."""
    result, nodes = Tally(), graph.nodes
    steps = {node: step for step, node in enumerate(nodes)}
    freed: defaultdict[int, int] = defaultdict(int)

    def allocate(value: Value, step: int) -> int:
        size = _bytes(value)
        if size is None:
            result.unsized_values += bool(value.users)
            return 0
        last = max((steps.get(user.within(graph) or user, len(nodes)) for user in value.users), default=step)
        freed[last] += size
        return size

    live = result.peak_bytes = sum(allocate(value, 0) for value in graph.inputs if value.initializer is None)
    for step, node in enumerate(nodes):
        inner = _count_bodies(model, node, result, weights) if node.bodies else _count_node(model, node, result)
        operands = node.operands
        of_weights = operands and not node.bodies and all(v.initializer is not None or v in weights for v in operands)
        if node.op == "Constant" or of_weights:
            weights.update(node.outputs)
        else:
            results = sum(allocate(value, step) for value in node.outputs if value.users or not value.omitted)
            live += results
            if node.op == "If":  # its results are those of its branch
                inner = max(inner - results, 0)
        if live + inner > result.peak_bytes:
            result.peak_bytes, result.peak_at = live + inner, node
        live -= freed.pop(step, 0)
    return result


def _bytes(value: Value) -> int | None:
    if (shape := value.static_shape) is None or not value.dtype.bits:
        return None
    return (math.prod(shape) * value.dtype.bits + 7) // 8


def _count_node(model: Model, node: Node, result: Tally) -> int:
    try:
        multiply_adds, others = cost_of(node)
    except Uncountable as reason:
        result.uncounted.append((node, "its function cannot be expanded" if model.callee(node) else str(reason)))
    else:
        result.multiply_adds[node.op] += multiply_adds
        result.flops[node.op] += 2 * multiply_adds + others
    return 0


def _count_bodies(model: Model, node: Node, result: Tally, weights: set[Value]) -> int:
    """Add what the bodies do, and return the memory that they take meanwhile."""
    bodies, times, guess = list(node.bodies), 1, "the trip count depends on the data, so one iteration is counted"
    if node.op == "If":
        condition = node.operands[0].ints if node.operands else None
        taken = node.get("then_branch" if condition[0] else "else_branch") if condition else None
        bodies, guess = (
            ([taken], "") if taken else (bodies, "the branch depends on the data, so the costlier is counted")
        )
    elif (turns := _turns(node)) is not None:
        times, guess = turns, "it may stop early, but every iteration is counted" if _may_stop_early(node) else ""
    counts = [_count_graph(model, body, weights) for body in bodies if times]
    if guess:
        result.guesses.append((node, guess))
    costliest = max(counts, key=lambda count: count.flops.total(), default=None)
    for count in counts:
        result.include(count, times if count is costliest or node.op != "If" else 0)
    return max((count.peak_bytes for count in counts), default=0)


def _turns(node: Node) -> int | None:
    if node.op == "Loop":
        limit, condition = node.input(0), node.input(1)
        if condition is not None and condition.ints == (0,):
            return 0
        return max(limit.ints[0], 0) if limit is not None and limit.ints and limit.ints[0] < _ENDLESS else None
    if node.op == "Scan" and node.operands and (shape := node.operands[-1].shape):
        axis = (node.get("scan_input_axes") or (0,))[-1]
        sizes = shape[:2] if node.opset < 9 else shape[axis:][:1]  # the oldest Scan also loops over a batch
        known = [size for size in sizes if isinstance(size, int)]
        return math.prod(known) if known and len(known) == len(sizes) else None
    return None


def _may_stop_early(node: Node) -> bool:
    body = node.bodies[0]
    if node.op != "Loop" or (start := node.input(1)) is None or not body.outputs:
        return False
    condition = body.outputs[0]
    while (producer := condition.producer) is not None and producer.op == "Identity" and producer.operands:
        condition = producer.operands[0]
    return start.ints != (1,) or not (condition.ints == (1,) or condition in body.inputs[1:2])
