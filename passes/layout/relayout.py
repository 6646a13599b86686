"""Transpose and reshape sinking: moves them across the operators between them, until they cancel.

A region is a connected set of nodes that can work in another layout. Changing its layout costs a node at each edge
that has no Transpose or view yet, and saves those that then do nothing. It is changed if that is a gain.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from graphopt.ir import Graph, Node, Value
from graphopt.passes.common.views import VIEW, is_view
from graphopt.passes.layout.layouts import Layout, Permuted, Reshaped, has_layouts
from graphopt.rewrite import Ops, Rewriter, Rule, Skip, is_reproducible, require

MAX_REGION = 48


class Relayout(Rule):
    """Move Transposes, Reshapes and the like through element-wise operators and reductions until they cancel."""

    exact = False  # a reduction may add in another order
    late = True

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return op in VIEW

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        for layout, seeds in _layouts(node):
            seeds = [seed for seed in seeds if layout.admits(seed)]
            if not seeds:
                continue
            memory = rewriter.state(_Memory)
            tried = memory.tried.setdefault(layout, set())
            for wide in (False, True):
                if wide and tried.issuperset(seeds):
                    break
                region = _region(memory.adjacency(layout, node.graph, wide=wide), seeds)
                if len(region) <= MAX_REGION:
                    with contextlib.suppress(Skip):
                        _change(node, sorted(region, key=lambda member: member.position), layout, rewriter)
                        memory.changed = True
                        return
                elif not wide:
                    memory.too_large[node] = None
                if wide:
                    tried.update(region)

    def finish(self, rewriter: Rewriter) -> None:
        """A long chain, such as an unrolled loop, yields from its end. Going backwards saves a round for each part."""
        memory = rewriter.state(_Memory)
        for node in reversed(list(memory.too_large)) if memory.changed else ():
            if node.alive and node.output.users:
                self.apply(node, rewriter)
        memory.too_large, memory.changed, memory.edits = {}, False, -1


@dataclass(eq=False, repr=False)
class _Memory:
    """What earlier searches of this run have found."""

    tried: dict[Layout, set[Node]] = field(default_factory=dict)
    """Members of wide regions that gave nothing. Each view around such a region would find the same one."""
    too_large: dict[Node, None] = field(default_factory=dict)
    """Views whose narrow region was past the limit, which a change next to it may have cut short."""
    changed: bool = False
    adjacencies: dict[tuple[Layout, bool], _Adjacency] = field(default_factory=dict)
    """Regions overlap: each layer of a transformer leads into the same residual stream. They hold until an edit."""
    edits: int = -1

    def adjacency(self, layout: Layout, graph: Graph, *, wide: bool) -> _Adjacency:
        if self.edits != graph.edits:
            self.adjacencies, self.edits = {}, graph.edits
        return self.adjacencies.setdefault((layout, wide), _Adjacency(layout, wide=wide))


class _Adjacency(dict[Node, list[Node]]):
    """The neighbours of each node that admit a layout. A narrow region stops at a value with other users."""

    def __init__(self, layout: Layout, *, wide: bool) -> None:
        self._layout, self._wide = layout, wide

    def __missing__(self, node: Node) -> list[Node]:
        graph, admits, wide = node.graph, self._layout.admits, self._wide
        neighbours = [value.producer for value in node.operands if wide or len(value.users) == 1]
        for value in node.outputs:
            if len(value.users) <= (MAX_REGION if wide else 2):
                neighbours += value.users
        found = self[node] = [
            other for other in neighbours if other and other.graph is graph and (other in self or admits(other))
        ]
        return found


relayout = Relayout()


def _layouts(node: Node) -> Iterator[tuple[Layout, list[Node]]]:
    """The layouts that would make this node a no-op, each with the nodes to start a region from."""
    source, result = node.operands[0], node.output
    producer, users, graph = source.producer, result.users, node.graph
    before = [producer] if producer and has_layouts(producer) and producer.graph is graph else []
    after = [user for user in users if has_layouts(user) and user.graph is graph] if len(users) <= MAX_REGION else []
    if not (before or after) or source.shape is None or result.shape is None:
        return
    if node.op == "Transpose":
        forward = Permuted.of(node)
        yield forward, before
        yield forward.inverse(), after
    elif is_view(node):
        yield Reshaped(source.shape, result.shape), before
        yield Reshaped(result.shape, source.shape), after


def _region(adjacency: _Adjacency, seeds: list[Node]) -> set[Node]:
    """The nodes connected to the seeds. The search stops once they are too many."""
    region, pending = set(seeds), list(dict.fromkeys(seeds))
    while pending and len(region) <= MAX_REGION:
        for other in adjacency[pending.pop()]:
            if other not in region:
                region.add(other)
                pending.append(other)
    return region


def _change(root: Node, region: list[Node], layout: Layout, rewriter: Rewriter) -> None:
    inside = set(region)
    require(_gain_at_most(region, inside, layout) > 0, "it saves nothing")
    op = rewriter.builder(root)
    changed: dict[Value, Value] = {}
    for node in region:
        for value in layout.data_inputs(node):
            if value not in changed:
                changed[value] = layout.enter(op, value)
        changed.update(zip(node.outputs, layout.rebuild(op, node, changed), strict=True))
    replacements = {}
    for value in (value for node in region for value in node.outputs):
        replacements.update(_exits(op, value, changed[value], inside, layout))
    exact = all(is_reproducible(node) or not rewriter.sensitive.is_produced_by(node) for node in region)
    rewriter.replace(root, replacements, op, matched=region, saves=1, exact=exact)


def _exits(op: Ops, old: Value, new: Value, inside: set[Node], layout: Layout) -> dict[Value, Value]:
    """What the users outside the region read in place of one of its values."""
    users = [user for user in old.users if user not in inside]
    if all(user.graph is old.graph and layout.absorbs(user) and user.inputs[0] is old for user in users):
        return {user.output: layout.leave_through(op, new, user) for user in users}
    return {old: layout.leave(op, new, old)}


def _gain_at_most(region: list[Node], inside: set[Node], layout: Layout) -> int:
    """A quick bound on the nodes saved, before anything is built."""
    gain = 0
    for value in {value for node in region for value in layout.data_inputs(node)}:
        node = value.producer
        if node in inside or value.constant is not None or layout.is_indifferent(value):
            continue
        if node is None or not layout.absorbs(node):
            gain -= 1
        elif len(value.users) <= len(inside) and inside.issuperset(value.users):
            gain += 1
    for value in (value for node in region for value in node.outputs):
        users = [user for user in value.users if user not in inside]
        gain += len(users) if all(map(layout.absorbs, users)) else -1
    return gain
