"""Fusions that a model's own opset has no operators for. On a GPU, each saves several kernels."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.errors import GraphoptError
from graphopt.ir import Model
from graphopt.manager import PassManager
from graphopt.runtime.cuda.provider import CUDAProvider
from graphopt.runtime.provider import Provider
from graphopt.shapes import infer_shapes

OPSET = 23


def fused_for(model: Model, providers: Sequence[Provider]) -> Model:
    """A copy of an optimized model, with its normalizations fused if it is for a GPU, and its shapes inferred."""
    has_formulas = any(node.op == "ReduceMean" for node in model.graph.walk()) and model.graph.opset < OPSET
    result = (has_formulas and isinstance(providers[0], CUDAProvider) and _raised(model)) or model.copy()
    infer_shapes(result)
    return result


def _raised(model: Model) -> Model | None:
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
