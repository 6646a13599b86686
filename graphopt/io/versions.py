"""The IR version that a saved model states: its own, unless it holds something that came later.

Doc strings, metadata and device configurations never raise it. A runtime that does not know them skips them, but would
refuse a newer version.
"""

from collections.abc import Iterator

from graphopt.io.sparse import stays_sparse
from graphopt.ir.dtype import DType
from graphopt.ir.graph import Graph
from graphopt.ir.model import Model
from graphopt.ir.protos import ModelProto
from graphopt.ir.types import MapType, OptionalType, SequenceType, TensorType, Type

_INSTALLED: int = ModelProto.DESCRIPTOR.file.enum_types_by_name["Version"].values_by_name["IR_VERSION"].number
NEWEST_IR_VERSION = max(_INSTALLED, 14)
"""Version 14 added element types but no field, so the messages of onnx 1.20 hold all of it."""

# The version that brought each feature, from the `Version` enum of onnx.proto.
OPSET_IMPORTS = 3
FREE_INITIALIZERS = 4
"""Before it, every initializer was listed as an input too, and could not be overridden."""
_SPARSE_INITIALIZERS = 6
_FUNCTIONS = _OPTIONAL_AND_SPARSE_TYPES = 8
_ATTRIBUTE_DEFAULTS = 9
_OVERLOADS = 10
_ELEMENT_TYPES = {
    DType.BFLOAT16: 4,
    **dict.fromkeys((DType.FLOAT8E4M3FN, DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2, DType.FLOAT8E5M2FNUZ), 9),
    **dict.fromkeys((DType.UINT4, DType.INT4), 10),
    DType.FLOAT4E2M1: 11,
    DType.FLOAT8E8M0: 12,
    **dict.fromkeys((DType.UINT2, DType.INT2), 13),
    **dict.fromkeys((DType.FLOAT6E2M3, DType.FLOAT6E3M2), 14),
}


def saved_ir_version(model: Model) -> int:
    of_graphs = [version for graph in model.graph.graphs() for version in _needs_of_graph(graph)]
    return max(model.ir_version, OPSET_IMPORTS, *of_graphs, *_needs_of_functions(model))


def _needs_of_graph(graph: Graph) -> Iterator[int]:
    for value in graph.initializers:
        tensor = value.initializer
        assert tensor is not None
        if tensor.dtype in _ELEMENT_TYPES:
            yield _ELEMENT_TYPES[tensor.dtype]
        if stays_sparse(tensor):
            yield _SPARSE_INITIALIZERS
        if value.is_input or graph.parent is not None:
            yield FREE_INITIALIZERS
    for value in (*graph.inputs, *graph.outputs):
        yield from _needs_of_type(value.declared)


def _needs_of_type(declared: Type | None) -> Iterator[int]:
    if isinstance(declared, OptionalType) or (isinstance(declared, TensorType) and declared.sparse):
        yield _OPTIONAL_AND_SPARSE_TYPES
    if isinstance(declared, SequenceType | OptionalType | MapType):
        yield from _needs_of_type(declared.element)
    elif isinstance(declared, TensorType) and declared.dtype in _ELEMENT_TYPES:
        yield _ELEMENT_TYPES[declared.dtype]


def _needs_of_functions(model: Model) -> Iterator[int]:
    for function in model.functions.values():
        yield _OVERLOADS if function.overload else _FUNCTIONS
        if any(default is not None for default in function.attributes.values()):
            yield _ATTRIBUTE_DEFAULTS
