"""Proves that a branch or a body must fail, by speculative shape inference."""

import contextlib
from collections.abc import Iterator, Sequence

from graphopt.ir import Graph, Model, Node, Value
from graphopt.ir.dims import lower_bound
from graphopt.shapes import Inference

_MAX_NODES = 256


def always_fails(model: Model, node: Node, branch: Graph) -> bool:
    """Whether a node that follows an If is sure to fail if it takes this branch. All facts are left as they were."""
    if len(branch.outputs) != len(node.outputs):
        return False
    followers = _followers(node)
    with _facts_restored(followers, node.outputs):
        for value, result in zip(node.outputs, branch.outputs, strict=True):
            value.type, value.contents = result.type, result.contents
        return Inference(model).fails(followers)


def cannot_run(model: Model, body: Graph) -> bool:
    """Whether a node of a body is sure to fail. All facts are left as they were."""
    nodes = [node for node in body if any(value.users for value in node.outputs)]
    if any(node.op == "If" and all(cannot_run(model, branch) for branch in node.bodies) for node in nodes):
        return True
    if any(node.op == "Scan" and has_iterations(node) and cannot_run(model, node.bodies[0]) for node in nodes):
        return True
    with _facts_restored(nodes):
        return Inference(model).fails(nodes)


def has_iterations(node: Node) -> bool:
    """Whether a Scan runs at least one iteration."""
    shape, axis = node.operands[-1].shape or (), (node.get("scan_input_axes") or (0,))[-1]
    return node.opset >= 9 and -len(shape) <= axis < len(shape) and lower_bound(shape[axis]) > 0


@contextlib.contextmanager
def _facts_restored(nodes: Sequence[Node], others: Sequence[Value] = ()) -> Iterator[None]:
    inner = [graph for node in nodes for body in node.bodies for graph in body.graphs()]
    values = [*others, *(value for node in nodes for value in node.outputs)]
    values += [value for graph in inner for value in graph.values() if value.initializer is None]
    saved = [(value, value.type, value.contents) for value in values]
    try:
        yield
    finally:
        for value, found, contents in saved:
            value.type, value.contents = found, contents


def _followers(node: Node) -> list[Node]:
    """The nearest nodes of the same graph that depend on a node, in order."""
    found, budget = [node], _MAX_NODES
    seen = {node}
    for current in found:
        for user in (user.within(node.graph) for value in current.outputs for user in value.users):
            if budget <= 0:
                break
            if user is not None and user not in seen and not user.is_marker:
                seen.add(user)
                found.append(user)
                budget -= 1 + sum(len(graph) for body in user.bodies for graph in body.graphs())
    return sorted(found[1:], key=lambda follower: follower.position)
