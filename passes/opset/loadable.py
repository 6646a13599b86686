"""The opsets from which onnxruntime no longer loads an operator that it used to."""

import warnings

from graphopt.errors import GraphoptWarning
from graphopt.ir import Model
from graphopt.passes.common.onnxruntime_opsets import LAST_LOADABLE

_NEWEST_LOADABLE = 28


def loadable_opset(model: Model, wanted: int) -> int:
    """The opset to convert to so that onnxruntime still loads the model, with a warning if it is not the wanted one."""
    roots = (model.graph, *(function.body for function in model.functions.values()))
    nodes = [node for root in roots for node in root.walk() if LAST_LOADABLE.get(node.op, wanted) < wanted]
    if not nodes or wanted > _NEWEST_LOADABLE:
        return wanted
    node = min(nodes, key=lambda node: LAST_LOADABLE[node.op])
    limit = LAST_LOADABLE[node.op]
    if any(root.opset > limit for root in roots):  # it does not load as it is
        return wanted
    message = (
        f"stopping at opset {limit}: onnxruntime could not load {node} at {wanted} (--force-opset converts anyway)"
    )
    warnings.warn(message, GraphoptWarning, stacklevel=2)
    return limit
