"""The intermediate representation: models, graphs, nodes, values, tensors and types."""

from graphopt.ir.attributes import AttributeRef, attribute_key
from graphopt.ir.clone import clone_graph, clone_node, splice
from graphopt.ir.dims import Dim, Expr, Shape
from graphopt.ir.dtype import Array, DType
from graphopt.ir.graph import Graph
from graphopt.ir.model import Function, Model
from graphopt.ir.node import Node
from graphopt.ir.notes import Notes
from graphopt.ir.scopes import encloses, is_foreign_body, make_available, reads
from graphopt.ir.tensor import MAX_DENSE_BYTES, SparseTensor, Tensor
from graphopt.ir.types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    merge,
    union,
    without_shape,
)
from graphopt.ir.value import Value

__all__ = [
    "MAX_DENSE_BYTES",
    "Array",
    "AttributeRef",
    "DType",
    "Dim",
    "Expr",
    "Function",
    "Graph",
    "MapType",
    "Model",
    "Node",
    "Notes",
    "OpaqueType",
    "OptionalType",
    "SequenceType",
    "Shape",
    "SparseTensor",
    "Tensor",
    "TensorType",
    "Type",
    "Value",
    "attribute_key",
    "clone_graph",
    "clone_node",
    "encloses",
    "is_foreign_body",
    "make_available",
    "merge",
    "reads",
    "splice",
    "union",
    "without_shape",
]
