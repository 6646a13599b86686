"""onnx's own verdict on the result of a job, before anything is written."""

from weakref import WeakKeyDictionary

from graphopt.errors import UnsupportedError, one_line
from graphopt.ir import Model, Tensor, TensorType
from graphopt.manager import Context, graph_pass

_WEIGHT_BYTES = 4096

_originals: WeakKeyDictionary[Context, Model] = WeakKeyDictionary()


@graph_pass
def remember_original(model: Model, context: Context) -> None:
    """Keep the graph as it is now, so that `check_result` can tell a new fault from an old one."""
    _originals[context] = model.copy()


@graph_pass
def check_result(model: Model, context: Context) -> None:
    """Refuse a result that fails onnx's full check, unless the original did too."""
    original = _originals.pop(context, None)
    objection = _objection(model)
    if objection and (original is None or not _objection(original)):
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


def _objection(model: Model) -> str | None:
    import onnx

    try:
        onnx.checker.check_model(_without_weights(model).to_proto(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as problem:
        return one_line(problem)
    return None


def _without_weights(model: Model) -> Model:
    """A copy with inputs in place of large constants, whose data the checker has no use for."""
    copy = model.copy()
    graph = copy.graph
    for value in [value for inner in graph.graphs() for value in inner.values()]:
        tensor = value.constant
        if type(tensor) is Tensor and tensor.nbytes > _WEIGHT_BYTES and not value.is_output:
            graph.replace_uses(value, graph.add_input("", TensorType(tensor.dtype, tensor.shape)))
            if value.producer is None:
                graph.remove_initializer(value)
            else:
                graph.remove(value.producer)
    return copy
