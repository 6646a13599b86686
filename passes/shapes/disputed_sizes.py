"""Nodes whose size onnx's inference and the runtimes disagree on.

onnxruntime believes onnx's inference when it loads a model, folds a Shape or shares a buffer, and its own kernel when
it runs. So such a node does harm as soon as its input sizes are fixed, or folding has revealed them.
"""

from __future__ import annotations

from collections.abc import Iterable

from graphopt.ir import Model, Node, without_shape
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.checker import checker_error
from graphopt.passes.shapes.disputed_size_rewrites import CHEAP_EDITS, COSTLY_EDITS, Edit
from graphopt.shapes import Inference


@graph_pass
def settle_disputed_sizes(model: Model, context: Context) -> None:
    """Rewrite a node whose size onnx's inference gets wrong, into a form on which it agrees with runtimes.

    Pools and ConvTranspose get other padding, and Resize gets sizes. Other nodes are restated only if onnx's check
    fails, or if another node reads the result.
    """
    disputed = context.infer_shapes().disputed
    if not disputed:
        return
    is_read = any(_readers(node) for node in disputed)
    trial = model.copy()
    _forget_shapes(trial, _disputed(trial))
    was_valid = checker_error(trial) is None
    edits = CHEAP_EDITS if was_valid and not is_read else CHEAP_EDITS | COSTLY_EDITS
    # An output that is declared with onnx's size would make the settled model fail the check.
    if _settle(trial, edits) and not (was_valid and checker_error(trial)):
        context.count("settle_disputed_sizes", _settle(model, edits))


def _settle(model: Model, edits: dict[str, Edit]) -> int:
    """Returns how many disputes were ended. Each size that is settled may reveal a dispute further on."""
    tried: set[Node] = set()
    while True:
        disputed = _disputed(model)
        nodes = [node for node in disputed if node.op in edits and node not in tried]
        if not nodes:
            return len(tried.difference(disputed))
        tried.update(nodes)
        _forget_shapes(model, [node for node in nodes if edits[node.op](node)])


def _disputed(model: Model) -> list[Node]:
    inference = Inference(model)
    inference.run()
    return [node for node in model.graph.walk() if node in inference.disputed]


def _forget_shapes(model: Model, nodes: Iterable[Node]) -> None:
    """What the file declares past these nodes may have come from onnx's inference."""
    interface = set(model.graph.outputs)
    for node in _downstream(nodes):
        for value in node.outputs if node.schema else ():
            if value not in interface:
                value.declared = without_shape(value.declared)


def _readers(node: Node) -> list[Node]:
    """A body's output is read by the node that owns the body."""
    users = (user.graph.owner if user.is_marker else user for value in node.outputs for user in value.users)
    return [user for user in users if user is not None]


def _downstream(nodes: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += _readers(node)
            pending += (user for body in node.bodies for value in body.inputs for user in value.users)
    return found
