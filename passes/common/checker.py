"""onnx's full check, on a model of any size."""

from graphopt.errors import one_line
from graphopt.ir import Model, Tensor, TensorType

_WEIGHT_BYTES = 4096


def checker_objection(model: Model) -> str | None:
    """The checker's error message for the model, if it has one."""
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
