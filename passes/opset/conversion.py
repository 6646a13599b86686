"""Converts a model to another opset. Upwards, it goes through the opsets one at a time."""

import operator
from typing import Any

from graphopt.errors import UnsupportedError, UsageError
from graphopt.ir import Function, Graph, Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.ops import find_schema, newest_opsets
from graphopt.passes.opset.adapters import ADAPTERS, NEED_FACTS
from graphopt.passes.opset.ir_version import ir_version_of_opset, lowest_ir_version
from graphopt.passes.opset.loadable import loadable_opset
from graphopt.passes.opset.lowering import lower_model
from graphopt.passes.opset.site import Site

OLDEST_OPSET = 7


def check_opset(opset: Any) -> int:
    """The opset as a number, if models can be converted to it."""
    newest = newest_opsets()[""]
    if not hasattr(opset, "__index__") or not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"the opset must be a whole number from {OLDEST_OPSET} to {newest}, not {opset!r}")
    return operator.index(opset)


@graph_pass
def convert_opset(model: Model, context: Context, *, opset: int = 23, force: bool = True) -> None:
    """Raise or lower the opset of the default domain, in bodies and functions too, and the IR version with it.

    Without `force`, it stops short, with a warning, of an opset at which onnxruntime would no longer load the model.
    """
    target = check_opset(opset) if force else loadable_opset(model, check_opset(opset))
    roots: list[tuple[Graph, Function | None]] = [(model.graph, None)]
    roots += [(function.body, function) for function in model.functions.values()]
    for root, function in roots:
        _check_convertible(root, model, function, target)
    is_lowered = model.graph.opset > target
    if any(root.opset > target for root, _ in roots):
        lower_model(model, context, target)
    for root, function in roots:
        if "" in root.opsets or function is None:
            _convert(root, context, function, target)
    kept = min(model.ir_version, lowest_ir_version(model)) if is_lowered else model.ir_version
    model.ir_version = max(kept, ir_version_of_opset(target))


def _check_convertible(root: Graph, model: Model, function: Function | None, target: int) -> None:
    source = root.opsets.get("", target)
    if source == target:
        return
    owner = f"function {function.name!r}" if function else "the model"
    if source < OLDEST_OPSET:
        raise UnsupportedError(f"{owner} has opset {source}, and conversion starts at opset {OLDEST_OPSET}")
    if model.training:
        raise UnsupportedError("the model has training info, whose graphs graphopt cannot convert to another opset")
    for node in root.walk():
        if not node.domain and not node.is_standard and find_schema(node.op, target):
            reason = f"it is not a standard operator at opset {source}, and would be taken for the one of that name"
            raise Site(node, model, function, target).refusal(reason)


def _convert(root: Graph, context: Context, function: Function | None, target: int) -> None:
    callee = context.model.callee
    need_allowzero: list[Node] = []
    for opset in range(root.opsets.get("", target) + 1, target + 1):
        adapters = ADAPTERS.get(opset, {})
        # Innermost first, since an adapter may copy a body.
        nodes = [node for node in root.walk() if node.op in adapters and not callee(node)][::-1] if adapters else []
        if function is None and any(adapters[node.op] in NEED_FACTS for node in nodes):
            context.infer_shapes()
        root.opsets[""] = opset
        if opset == 14:
            for node in need_allowzero:
                node.graph.set_attributes(node, {"allowzero": 1})
        for node in nodes:
            adapters[node.op](Site(node, context.model, function, target, need_allowzero))
        context.count("convert_opset", len(nodes))
    root.opsets[""] = target
