"""Fusions that a model's own opset has no operators for. On a GPU, each saves several kernels."""

from __future__ import annotations

from graphopt.errors import GraphoptError
from graphopt.ir import Model
from graphopt.manager import PassManager

OPSET = 23


def with_fused_normalizations(model: Model) -> Model | None:
    """A copy of an optimized model in a newer opset, if that could have any."""
    if model.graph.opset >= OPSET or not any(node.op == "ReduceMean" for node in model.graph.walk()):
        return None
    from graphopt.passes.fusions import attention, rotary
    from graphopt.passes.opset import convert_opset
    from graphopt.passes.pipelines import SIMPLIFY

    raised = model.copy()
    slower = [rule.name for rule in (*attention.RULES, *rotary.RULES)]  # than the products and chains they replace
    try:
        PassManager([convert_opset.configured(opset=OPSET), SIMPLIFY], skip=slower, target="smallest").run(raised)
    except GraphoptError:  # not every model can be converted, and this one runs as it is
        return None
    return raised
