"""Tail merging: sinks the common last nodes of an If's branches out of the If."""

from collections import Counter
from typing import NamedTuple

from graphopt.ir import Graph, Node, TensorType, Value, clone_node
from graphopt.ops import Trait, operators_with
from graphopt.passes.control_flow.bodies import branches, do_the_same, drop_results, is_invariant, outside, same
from graphopt.rewrite import Rewriter, node_rule, require

_TAILS = frozenset(
    {*operators_with(Trait.RESHAPING, Trait.REDUCTION), "ArgMax", "Concat", "Gather", "LogSoftmax", "Slice", "Softmax"}
)
"""Operators that runtimes do not fuse with what feeds them, so that nothing is lost by parting the two."""


class _Tail(NamedTuple):
    """The two nodes that make one output of an If."""

    slot: int
    nodes: tuple[Node, Node]
    differing: list[tuple[Value, Value]]
    """The operands that the If must return in place of that output."""


@node_rule("If")
def sink_common_tail(node: Node, rewriter: Rewriter) -> None:
    """Tail merging: move the common last node of both branches after the If."""
    pair = branches(node)
    tails = _common_tails(node, pair)
    require(tails, "the branches end differently")
    rewriter.begin(node, [node, *(last for tail in tails for last in tail.nodes)])
    graph, replaced = node.graph, node.outputs
    for side, branch in enumerate(pair):
        results = [operands[side] for tail in tails for operands in tail.differing]
        for value in results:
            value.declared = TensorType(value.dtype, None)
        branch.set_outputs([*branch.outputs, *results])
    for tail in tails:
        _repeat_after(node, tail)
    for branch in pair:
        drop_results(branch, {tail.slot for tail in tails})
    graph.remove_outputs(node, {replaced[tail.slot] for tail in tails})


def _common_tails(node: Node, pair: tuple[Graph, Graph]) -> list[_Tail]:
    tails = []
    returned = Counter(value for branch in pair for value in branch.outputs)
    for slot, results in enumerate(zip(pair[0].outputs, pair[1].outputs, strict=True)):
        a, b = (value.producer for value in results)
        if a is None or b is None or a.op not in _TAILS or not node.outputs[slot].users or not do_the_same(a, b):
            continue
        if not all(len(value.users) == 1 == returned[value] for value in results):
            continue
        operands = list(zip(a.operands, b.operands, strict=True))
        differing = [(x, y) for x, y in operands if not same(x, y)]
        values = [value for both in differing for value in both]
        fresh = len(set(values)) == len(values) and not any(returned[value] or value.is_output for value in values)
        local = all(x.graph is a.graph and y.graph is b.graph and x.producer and y.producer for x, y in differing)
        alike = all(_can_be_one_output(x, y, node.opset) for x, y in differing)
        invariant = all(is_invariant(x, a.graph) for x, y in operands if same(x, y))
        if differing and fresh and local and alike and invariant:
            tails.append(_Tail(slot, (a, b), differing))
            returned.update(values)
    return tails


def _can_be_one_output(a: Value, b: Value, opset: int) -> bool:
    """Before opset 11, the branches of an If must give the same shape."""
    if not a.dtype or a.dtype != b.dtype or a.rank is None:
        return False
    return a.shape == b.shape if opset < 11 else a.rank == b.rank


def _repeat_after(node: Node, tail: _Tail) -> None:
    graph, old, last = node.graph, node.outputs[tail.slot], tail.nodes[0]
    operands = {value: outside(value, last.graph) for value in last.operands}
    operands |= {value: graph.add_output(node) for value, _ in tail.differing}
    new = clone_node(last, graph, None, operands).output
    new.type, new.contents, returned = old.type, None, old.is_output
    graph.replace_uses(old, new)
    if not returned:
        graph.pass_name(old, new)


RULES = [sink_common_tail]
