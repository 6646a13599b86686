"""Repairs declared sizes that are negative."""

from dataclasses import replace

from graphopt.ir import MapType, Model, OptionalType, SequenceType, TensorType, Type, dims, is_foreign_body
from graphopt.manager import Context, graph_pass


@graph_pass
def unset_negative_sizes(model: Model, context: Context) -> None:
    """Write a dynamic size that the file gives as -1 in the standard way, as one without a value.

    Runtimes read both alike. onnx's inference computes with the -1, and objects once simpler nodes let it see further.
    """
    for graph in model.graphs():
        kept = {*graph.inputs, *graph.outputs} if is_foreign_body(graph) else ()
        for value in graph.values():
            if value.declared is not None and value not in kept and (repaired := _repaired(value.declared)) is not None:
                if value.is_input:
                    graph.set_input_type(value, repaired)
                else:
                    value.declared = repaired
                context.count("unset_negative_sizes")


def _repaired(declared: Type | None) -> Type | None:
    """None if it has no negative size."""
    if isinstance(declared, SequenceType | OptionalType | MapType):
        element = _repaired(declared.element)
        return None if element is None else replace(declared, element=element)
    if not isinstance(declared, TensorType) or not any(map(_is_negative, declared.shape or ())):
        return None
    return replace(declared, shape=tuple(dims.unknown() if _is_negative(s) else s for s in declared.shape or ()))


def _is_negative(size: dims.Dim) -> bool:
    return isinstance(size, int) and size < 0
