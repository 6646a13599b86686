"""Code motion: hoists nodes that compute the same in every iteration, or in both branches."""

from graphopt.ir import DType, Graph, Node, Value, clone_node
from graphopt.ops import Trait, is_deterministic, operators_with
from graphopt.passes.control_flow.bodies import (
    branches,
    do_the_same,
    forget_facts,
    is_invariant,
    outside,
    same,
)
from graphopt.passes.control_flow.loops import Loop
from graphopt.rewrite import Rewriter, can_copy, node_rule

_NEVER_FAILING = (operators_with(Trait.ELEMENTWISE, Trait.BROADCASTING)) - {"Div", "Mod"}

_MAX_ALIKE = 16


@node_rule("Loop", "Scan")
def hoist_loop_invariants(node: Node, rewriter: Rewriter) -> None:
    """Loop-invariant code motion: compute before a Loop or a Scan what is the same in every iteration.

    If there may be no iteration at all, only work on single numbers moves, which can neither fail nor cost.
    """
    loop = Loop(node)
    runs = loop.surely_runs
    for inner in loop.body:
        if _can_leave(inner) and not _is_returned(inner) and (runs or _is_harmless(inner)):
            rewriter.begin(node, [node, inner])
            _redirect(inner, _copy_before(inner, node))


def _can_leave(node: Node) -> bool:
    # Runtimes look for a DequantizeLinear next to the node that it feeds.
    if node.bodies or not node.outputs or Trait.QUANTIZING in node.traits or node.op in ("Constant", "Identity"):
        return False
    if not all(can_copy(value) for value in node.outputs if value.is_output):
        return False
    return all(is_invariant(value, node.graph) for value in node.operands) and is_deterministic(node)


def _is_returned(node: Node) -> bool:
    return any(value.is_output for value in node.outputs)


def _is_harmless(node: Node) -> bool:
    if Trait.MEASURING in node.traits:
        return True
    single = all(value.shape in ((), (1,)) and value.dtype is not DType.STRING for value in node.operands)
    return single and node.op in _NEVER_FAILING


def _copy_before(node: Node, owner: Node) -> Node:
    """A copy of a node that reads only invariants, ahead of the node that owns its body."""
    for value in node.operands:
        if value.graph is node.graph and not value.is_output:
            owner.graph.move_initializer(value)
    copy = clone_node(node, owner.graph, owner, {value: outside(value, node.graph) for value in node.operands})
    forget_facts(copy.outputs)
    return copy


def _redirect(node: Node, copy: Node) -> None:
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        if old.users:
            node.graph.replace_uses(old, new)
    node.graph.remove(node)


@node_rule("If")
def hoist_common_work(node: Node, rewriter: Rewriter) -> None:
    """Hoist what both branches of an If compute. An If with equal branches then disappears."""
    then_branch, else_branch = branches(node)
    alike: dict[tuple[object, ...], list[Node]] = {}
    for inner in else_branch:
        if _can_leave(inner):
            alike.setdefault(_outline(inner), []).append(inner)
    for inner in then_branch if alike else ():
        candidates = alike.get(_outline(inner), [])[:_MAX_ALIKE] if _can_leave(inner) else []
        duplicate = next((other for other in candidates if other.alive and _are_duplicates(inner, other)), None)
        if duplicate is not None:
            rewriter.begin(node, [node, inner, duplicate])
            copy = _copy_before(inner, node)
            followers = [user for value in duplicate.outputs for user in value.users if user.graph is else_branch]
            _redirect(inner, copy)
            _redirect(duplicate, copy)
            for follower in followers:
                if not follower.is_marker and _can_leave(follower):
                    alike.setdefault(_outline(follower), []).append(follower)


def _outline(node: Node) -> tuple[object, ...]:
    return node.op, *(value if value is None or value.constant is None else value.shape for value in node.inputs)


def _are_duplicates(a: Node, b: Node) -> bool:
    """Whether two nodes of one outline compute the same, and their branches return the same results of it."""
    return (
        do_the_same(a, b)
        and all(same(x, y) for x, y in zip(a.operands, b.operands, strict=True))
        and all(_slots(x, a.graph) == _slots(y, b.graph) for x, y in zip(a.outputs, b.outputs, strict=True))
    )


def _slots(value: Value, body: Graph) -> list[int]:
    return [slot for slot, result in enumerate(body.outputs) if result is value] if value.is_output else []


RULES = [hoist_loop_invariants, hoist_common_work]
