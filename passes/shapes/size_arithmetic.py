"""Rebuilds all of a graph's shape arithmetic at once.

No single chain of Shape, Gather and Concat can go while others share its nodes. So every size that the real work reads
is planned again, and each connected part of the plan is taken if it is shorter than the nodes that it frees.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import networkx as nx
import numpy as np

from graphopt.ir import Graph, Node, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.shapes.synthesis import NODE_COST, SizePlanner, Step, holding
from graphopt.rewrite import CSETable, Ops, Rewriter, Rule, Skip

_MAX_COPY_DEPTH = 6
_MAX_LENGTH = 16
_KEEPS_WORK_ALIVE = 8 * NODE_COST
"""The cost of measuring a value that nothing else needs."""


class _Measured(dict[Graph, int]):
    """The graphs that measure something, with the count of edits at which each was last planned."""


class ShortenSizeArithmetic(Rule):
    """Compute each size once, in the fewest nodes, from the earliest value that has it."""

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return op in operators_with(Trait.MEASURING)

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        rewriter.state(_Measured).setdefault(node.graph, -1)

    def finish(self, rewriter: Rewriter) -> None:
        measured = rewriter.state(_Measured)
        for graph, edits in measured.items():
            if edits != graph.edits and (graph is rewriter.graph or graph.owner is not None) and _measures(graph):
                plan = _Plan(graph)
                for part in plan.parts():
                    if part.is_better(plan.order):
                        with contextlib.suppress(Skip):
                            plan.commit(part, rewriter)
                measured[graph] = graph.edits


shorten_size_arithmetic = ShortenSizeArithmetic()


def _measures(graph: Graph) -> bool:
    return not operators_with(Trait.MEASURING).isdisjoint([node.op for node in graph.nodes])


@dataclass
class _Part:
    """Replacements that are made together or not at all."""

    values: list[Value] = field(default_factory=list)
    added: list[Step] = field(default_factory=list)
    freed: list[Node] = field(default_factory=list)
    renames: int = 0

    def is_better(self, order: dict[Node | None, int]) -> bool:
        """Fewer nodes; or as many, which measure earlier values and so keep less alive."""

        def lateness(values: Iterable[Value | None]) -> int:
            return sum(order.get(value.producer, 0) for value in set(values) if value)

        before = lateness(node.operands[0] for node in self.freed if Trait.MEASURING in node.traits)
        after = lateness(step.inputs[0].value for step in self.added if step.op in operators_with(Trait.MEASURING))
        return (len(self.added) + self.renames, after) < (len(self.freed), before)


class _Plan:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes = graph.nodes
        self.order: dict[Node | None, int] = {node: index for index, node in enumerate(self._nodes, 1)}
        self._arithmetic = {node for node in self._nodes if _is_arithmetic(node)}
        self._needed = self._needed_for_data()
        self._planner = SizePlanner(graph.opset)
        self._steps: dict[Value, Step] = {}
        self._built: dict[Step, Value] = {}
        for value in (*graph.inputs, *(graph.captures() if graph.parent else ())):
            self._offer(value)
        for node in self._nodes:
            for value in node.outputs:
                if node not in self._arithmetic:
                    if node in self._needed:
                        self._offer(value)
                elif any(user not in self._arithmetic for user in value.users):
                    self._steps[value] = step = self._best(value, _MAX_COPY_DEPTH, {})
                    self._planner.choose(step)

    def _offer(self, value: Value) -> None:
        self._planner.offer(value)
        if holding(value) and value.constant is None:
            self._planner.choose(self._planner.existing(value))

    def _needed_for_data(self) -> set[Node]:
        """The nodes that would be alive if sizes came for free."""
        needed: set[Node] = set()
        for node in reversed(self._nodes):
            for value in node.outputs:
                for user in value.users:
                    if user not in self.order or (user in needed and not self._only_measures(user)):
                        needed.add(node)
                        break
        return needed

    def _only_measures(self, node: Node) -> bool:
        return Trait.MEASURING in node.traits and node in self._arithmetic

    def _best(self, value: Value, depth: int, found: dict[Value, Step]) -> Step:
        """The cheaper of a new computation, and the present node over the best plans for its operands."""
        planner, node, holds = self._planner, value.producer, holding(value)
        if value in self._steps:
            return self._steps[value]
        if node not in self._arithmetic or node is None or holds is None:
            return planner.existing(value)
        if value not in found:
            copy = None
            if self._only_measures(node):
                source = node.operands[0]
                idle = source.producer in self.order and source.producer not in self._needed
                cost = _KEEPS_WORK_ALIVE if idle else 0
                copy = planner.step(node.op, [planner.existing(source)], holds, cost, **node.attributes)
            elif depth and len(node.outputs) == 1 and None not in node.inputs:
                operands = [self._best(operand, depth - 1, found) for operand in node.operands]
                copy = planner.step(node.op, operands, holds, **node.attributes)
            found[value] = planner.cheapest([planner.plan(holds), copy]) or planner.existing(value)
        return found[value]

    def parts(self) -> list[_Part]:
        joined: nx.utils.UnionFind[object] = nx.utils.UnionFind()
        replaced = {value: step for value, step in self._steps.items() if step.value is not value}
        added: dict[Step, None] = {}
        read: set[Value] = set()
        for value, root in replaced.items():
            pending: list[tuple[object, Step]] = [(value.producer, root)]
            while pending:
                reader, step = pending.pop()
                if step.value is not None:
                    read.add(step.value)
                elif step.op:
                    joined.union(reader, step)
                    if step not in added:
                        added[step] = None
                        pending += [(step, operand) for operand in step.inputs]
        freed: dict[Node, None] = {}
        for node in reversed(self._nodes):
            kept = [value for value in node.outputs if value not in replaced]
            if not any(value in read or any(user not in freed for user in value.users) for value in kept):
                freed[node] = None
                joined.union(node, *(user for value in kept for user in value.users))
        parts: dict[object, _Part] = {}
        returned: set[Step] = set()
        for value, step in replaced.items():
            part = parts.setdefault(joined[value.producer], _Part())
            part.values.append(value)
            if value.is_output:  # it needs a node of its own, to bear its name
                part.renames += step in returned or step.value is not None
                returned.add(step)
        for step in added:
            parts[joined[step]].added.append(step)
        for node in freed:
            if joined[node] in parts:
                parts[joined[node]].freed.append(node)
        return list(parts.values())

    def commit(self, part: _Part, rewriter: Rewriter) -> None:
        roots = [value.producer for value in part.values if value.producer]
        staged: dict[Node, Node] = {}
        results = [
            self._build(self._steps[old], root, staged, rewriter) for old, root in zip(part.values, roots, strict=True)
        ]
        rewriter.begin(roots[0], part.freed, list(staged))
        for node, before in staged.items():
            self._graph.insert(node, before)
        for old, new in zip(part.values, results, strict=True):
            if new is not old:
                returned = old.is_output
                self._graph.replace_uses(old, new)
                if not returned and not new.name:
                    self._graph.pass_name(old, new)
        for node in part.freed:  # some were dead already, so no edit would take them, and they would count again
            if not any(value.users for value in node.outputs):
                self._graph.remove(node)

    def _build(self, step: Step, before: Node, staged: dict[Node, Node], rewriter: Rewriter) -> Value:
        """`staged` gets each new node, with the one that it is to come before."""
        if step.value is not None:
            return step.value
        if step not in self._built:
            if step.op:
                operands = [self._build(operand, before, staged, rewriter) for operand in step.inputs]
                builder = Ops(self._graph, rewriter.inference.infer, CSETable())
                node = builder.node(step.op, *operands, **dict(step.settings))
                self._built[step], staged[node] = node.output, before
            else:
                assert step.holds is not None
                dtype, shape, items = step.holds
                self._built[step] = Value.of(np.array(items).reshape(np.array(shape, int)), dtype)
        return self._built[step]


def _is_arithmetic(node: Node) -> bool:
    """Whether a node's results are sizes that follow from the shapes or the contents of its operands."""
    if not (node.definition and node.definition.contents) or not node.outputs or not all(map(holding, node.outputs)):
        return False
    if any(len(value.contents or ()) > _MAX_LENGTH for value in node.outputs):
        return False
    return Trait.MEASURING in node.traits or all(value.contents is not None for value in node.operands)
