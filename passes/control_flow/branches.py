"""The conditions and the outputs of If nodes."""

from itertools import islice

import numpy as np

from graphopt.ir import Node, Value, make_available, reads
from graphopt.passes.control_flow.bodies import (
    branches,
    copy_into,
    drop_outputs,
    drop_results,
    is_invariant,
    origin,
    outside,
    same,
)
from graphopt.rewrite import Rewriter, known, node_rule, require

_MAX_SIBLINGS = 64
_MAX_OUTPUTS = 32
"""Ifs merge only up to this many, since each merge costs as much as the whole If."""

_MAX_MOVED = 64
"""How many nodes may move ahead of an If so that a later one can join it."""


@node_rule("If")
def swap_negated_branches(node: Node, rewriter: Rewriter) -> None:
    """Remove the Not from an If's condition, and swap its branches."""
    negation = known(node.operands[0].producer, "the condition's producer")
    require(negation.op == "Not", "the condition is not a negation")
    then_branch, else_branch = branches(node)
    rewriter.begin(node)
    node.graph.set_input(node, 0, negation.operands[0])
    node.graph.set_attributes(node, {"then_branch": else_branch, "else_branch": then_branch})


@node_rule("If")
def settle_nested_condition(node: Node, rewriter: Rewriter) -> None:
    """Propagate an If's condition into its branches, and so the operands of a true And or a false Or."""
    graph, condition = node.graph, node.operands[0]
    while (owner := graph.owner) is not None:
        if owner.op == "If":
            answer = _implied(condition, owner.operands[0], graph is owner.get("then_branch"))
            if answer is not None and condition.ints is None:
                rewriter.begin(node)
                node.graph.set_input(node, 0, Value.of(np.array(answer)))
                return
        graph = owner.graph


def _implied(question: Value, fact: Value, truth: bool, reach: int = 3) -> bool | None:
    """What `question` is where `fact` is `truth`, if that settles it."""
    if question is fact:
        return truth
    node = fact.producer
    if node is None or not reach or node.op not in ("Not", "And" if truth else "Or"):
        return None
    answers = (_implied(question, operand, truth != (node.op == "Not"), reach - 1) for operand in node.operands)
    return next((answer for answer in answers if answer is not None), None)


@node_rule("If")
def remove_idle_if_outputs(node: Node, rewriter: Rewriter) -> None:
    """Remove If outputs that are unused, are duplicates, or are the same in both branches."""
    pair = branches(node)
    first: dict[tuple[Value, Value], Value] = {}
    idle: dict[int, Value | None] = {}
    for slot, (output, *results) in enumerate(zip(node.outputs, pair[0].outputs, pair[1].outputs, strict=True)):
        a, b = map(origin, results)
        if not output.users:
            idle[slot] = None
        elif is_invariant(a, pair[0]) and is_invariant(b, pair[1]) and same(a, b):
            idle[slot] = outside(a, pair[0])
        elif (duplicate := first.setdefault((a, b), output)) is not output:
            idle[slot] = duplicate
    require(idle, "every output is needed")
    rewriter.begin(node)
    for slot, value in idle.items():
        if value is not None:
            node.graph.replace_uses(node.outputs[slot], value)
    for branch in pair:
        drop_results(branch, idle)
    drop_outputs(node, [node.outputs[slot] for slot in idle])


@node_rule("If", late=True)
def merge_sibling_ifs(node: Node, rewriter: Rewriter) -> None:
    """Merge two Ifs with the same condition, unless other nodes must run between them."""
    siblings = [other for other in _siblings(node) if other.precedes(node)]
    require(siblings, "no earlier If has its condition")
    earlier = max(siblings, key=_position)
    # Other rules look at the whole of an If after each edit, so a chain is merged late, and all of it at once.
    later: Node | None = node
    while later is not None:
        _merge(earlier, later, rewriter)
        later = min((other for other in _siblings(earlier) if earlier.precedes(other)), key=_position, default=None)


def _position(node: Node) -> int:
    return node.position


def _siblings(node: Node) -> list[Node]:
    users = islice(node.operands[0].users, _MAX_SIBLINGS)
    return [other for other in users if other.op == "If" and other.graph is node.graph]


def _merge(earlier: Node, node: Node, rewriter: Rewriter) -> None:
    graph = node.graph
    require(len(earlier.outputs) + len(node.outputs) <= _MAX_OUTPUTS, "they have many outputs")
    pairs = list(zip(branches(earlier), branches(node), strict=True))
    needed = [value for value in reads(node) if value.producer is not earlier]
    require(_can_precede(needed, earlier), "what it reads comes from the earlier one's results, or takes many nodes")
    rewriter.begin(node, [node, earlier])
    make_available(needed, earlier)
    for target, source in pairs:
        results = copy_into(source, target, None, dict(zip(earlier.outputs, target.outputs, strict=True)))
        target.set_outputs([*target.outputs, *results])
    for old in node.outputs:
        new = graph.add_output(earlier)
        new.type = old.type
        graph.supersede(old, new)
    graph.remove(node)
    if read := [slot for slot, value in enumerate(earlier.outputs) if value.users]:
        for target, _ in pairs:
            target.set_outputs([target.outputs[slot] for slot in read])
        graph.remove_outputs(earlier, {value for value in earlier.outputs if not value.users})


def _can_precede(values: list[Value], anchor: Node) -> bool:
    """Whether the values can be computed before a node, by moving only a few nodes."""
    moved: set[Node] = set()
    pending = list(values)
    while pending:
        node = pending.pop().producer
        if node is not None and node.graph is anchor.graph and not node.precedes(anchor) and node not in moved:
            if node is anchor or len(moved) == _MAX_MOVED:
                return False
            moved.add(node)
            pending += reads(node)
    return True


RULES = [swap_negated_branches, settle_nested_condition, remove_idle_if_outputs, merge_sibling_ifs]
