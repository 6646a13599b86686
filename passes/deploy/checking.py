"""Runs onnx's checker on the result of a job, before anything is written."""

from dataclasses import dataclass

from graphopt.errors import UnsupportedError
from graphopt.ir import Model, TensorType
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.checker import checker_error


@dataclass
class _Original:
    model: Model | None = None


@graph_pass
def remember_original(model: Model, context: Context) -> None:
    """Keep the graph as it is now, so that `check_result` can tell a new fault from an old one."""
    context.state(_Original).model = model.copy()


@graph_pass
def check_result(model: Model, context: Context) -> None:
    """Refuse a result that fails onnx's full check, unless the original did too."""
    remembered = context.state(_Original)
    original, remembered.model = remembered.model, None
    objection = checker_error(model)
    if objection and (original is None or not checker_error(original)):
        objection = _missing_rank(model) or objection
        raise UnsupportedError(f"the result fails onnx's check (--skip check_result writes it anyway): {objection}")


def _missing_rank(model: Model) -> str | None:
    """The usual objection to a cut, in words that say what to do."""
    for value in (*model.graph.inputs, *model.graph.outputs):
        if isinstance(value.declared, TensorType) and value.declared.shape is None:
            return f"the rank of {value.name!r} is not known" + (
                "; give it with --input-shape" if value.is_input else ""
            )
    return None
