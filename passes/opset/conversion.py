"""Takes a model through the opsets one at a time."""

import operator
from typing import Any

from graphopt.errors import UnsupportedError, UsageError
from graphopt.ir import Function, Graph, Model
from graphopt.ir.schema import find_schema, newest_opsets
from graphopt.manager import Context, graph_pass
from graphopt.passes.opset.adapters import ADAPTERS, NEED_FACTS
from graphopt.passes.opset.loadable import loadable_opset
from graphopt.passes.opset.site import Site

OLDEST_OPSET = 7

_IR_VERSIONS = {1: 3, 9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}
"""The IR version that each opset needs, where it changes."""


def check_opset(opset: Any) -> int:
    """The opset as a number, if models can be converted to it."""
    newest = newest_opsets()[""]
    if not hasattr(opset, "__index__") or not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"the opset must be a whole number from {OLDEST_OPSET} to {newest}, not {opset!r}")
    return operator.index(opset)


@graph_pass
def convert_opset(model: Model, context: Context, *, opset: int = 23, force: bool = True) -> None:
    """Raise the opset of the default domain, in bodies and functions too, and the IR version with it.

    Without `force`, it stops short, with a warning, of an opset at which onnxruntime would no longer load the model.
    """
    target = check_opset(opset) if force else loadable_opset(model, check_opset(opset))
    roots: list[tuple[Graph, Function | None]] = [(model.graph, None)]
    roots += [(function.body, function) for function in model.functions.values()]
    for root, function in roots:
        _check_convertible(root, model, function, target)
    for root, function in roots:
        if "" in root.opsets or function is None:
            _convert(root, context, function, target)
    needed = max(version for since, version in _IR_VERSIONS.items() if since <= target)
    model.ir_version = max(model.ir_version, needed)


def _check_convertible(root: Graph, model: Model, function: Function | None, target: int) -> None:
    source = root.opsets.get("", target)
    if source == target:
        return
    owner = f"function {function.name!r}" if function else "the model"
    if source > target:
        raise UsageError(f"{owner} has opset {source}, and graphopt cannot lower it to {target}")
    if source < OLDEST_OPSET:
        raise UnsupportedError(f"{owner} has opset {source}, and conversion starts at opset {OLDEST_OPSET}")
    if model.training:
        raise UnsupportedError("the model has training info, whose graphs graphopt cannot convert to another opset")
    for node in root.walk():
        if not node.domain and not node.is_standard and find_schema(node.op, target):
            reason = f"it is no standard operator at opset {source}, and would be taken for the one of that name"
            raise Site(node, model, function, target).refusal(reason)


def _convert(root: Graph, context: Context, function: Function | None, target: int) -> None:
    callee = context.model.callee
    for opset in range(root.opsets.get("", target) + 1, target + 1):
        adapters = ADAPTERS.get(opset, {})
        # Innermost first, since an adapter may copy a body.
        nodes = [node for node in root.walk() if node.op in adapters and not callee(node)][::-1] if adapters else []
        if function is None and any(adapters[node.op] in NEED_FACTS for node in nodes):
            context.infer_shapes()
        root.opsets[""] = opset
        for node in nodes:
            adapters[node.op](Site(node, context.model, function, target))
        context.count("convert_opset", len(nodes))
    root.opsets[""] = target
