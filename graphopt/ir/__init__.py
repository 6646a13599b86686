"""The intermediate representation: models, graphs, nodes, values, tensors and types."""

from graphopt.ir.attributes import AttributeRef
from graphopt.ir.dims import Dim, Expr, Shape
from graphopt.ir.dtype import Array, DType
from graphopt.ir.graph import Graph
from graphopt.ir.model import Function, Model
from graphopt.ir.node import Node
from graphopt.ir.notes import Notes
from graphopt.ir.tensor import SparseTensor, Tensor
from graphopt.ir.types import MapType, OpaqueType, OptionalType, SequenceType, TensorType, Type, merge, union
from graphopt.ir.value import Value

__all__ = [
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
    "merge",
    "union",
]
