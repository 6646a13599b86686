"""The builder for editing by hand: each node goes into the graph at once, and a mistake is an error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphopt.builder.cse import CSETable
from graphopt.builder.ops import Ops
from graphopt.builder.skip import OpsetTooOld, Skip
from graphopt.errors import GraphError, UsageError, unknown_name
from graphopt.ir import DType, Expr, Graph, Model, Node, TensorType, Value
from graphopt.ir.conformance import type_problem
from graphopt.ir.dims import label_of
from graphopt.ir.operands import Input
from graphopt.ir.operator import Operator
from graphopt.ir.schema import operators
from graphopt.passes.opset import check_opset
from graphopt.passes.opset.ir_version import ir_version_of_opset
from graphopt.shapes import Inference


class GraphBuilder(Ops):
    """See `Model.builder`."""

    def __init__(self, model: Model, graph: Graph | None = None) -> None:
        self._model = model
        self._inference = Inference(model)
        self._inferred_at = -1
        super().__init__(graph or model.graph, self._inference.infer, CSETable())

    def node(self, op: str | Operator[..., Any], /, *inputs: Input, outputs: int = 1, **settings: Any) -> Node:
        operands = [self._sizes(item) if _names_a_size(item) else item for item in inputs]
        if self._inferred_at != self.graph.edits:
            self._infer_all()
        try:
            node = super().node(op, *operands, outputs=outputs, **settings)
        except OpsetTooOld as problem:
            raise GraphError(f"{problem}, which is {self.opset}") from None
        except (Skip, UsageError) as problem:
            raise GraphError(str(problem)) from None
        self.staged.clear()
        self._check(node)
        self.graph.insert(node)
        for value in node.outputs if not node.is_standard else ():  # other tools cannot infer it
            value.declared = TensorType(value.dtype) if value.dtype else None
        self._inferred_at = self.graph.edits
        return node

    def _infer_all(self) -> None:
        self._inference.run()
        for value in self.graph.inputs if self.graph.parent else ():  # a body that no node owns yet
            value.type = value.type or value.declared

    def _check(self, node: Node) -> None:
        if problem := type_problem(node, [value.dtype if value else DType.UNDEFINED for value in node.inputs]):
            raise GraphError(f"{node.op} {problem}; cast it first")
        if not node.bodies and self._inference.fails([node]):
            shapes = " and ".join(str(value.type) for value in node.operands)
            raise GraphError(f"{node.op} cannot run on {shapes} with these attributes")

    def _sizes(self, sizes: Any) -> Value:
        """A list such as `["N", -1]`, in which a name is that of an axis of one of the model's inputs."""
        axes = {
            label: (value, axis)
            for value in reversed(self._model.graph.inputs)
            for axis, size in enumerate(value.declared.shape or () if isinstance(value.declared, TensorType) else ())
            if isinstance(size, Expr) and (label := label_of(size))
        }

        def piece(size: int | str) -> Value:
            if not isinstance(size, str):
                return self.constant([size], DType.INT64)
            if size not in axes:
                raise GraphError(str(unknown_name("size", size, axes)))
            value, axis = axes[size]
            return self.Gather(self.Shape(value), [axis])

        return self.Concat(*map(piece, sizes), axis=0)

    def _unknown_operator(self, op: str) -> Exception:
        return _UnknownOperator(str(unknown_name("operator", op, operators())))


class _UnknownOperator(GraphError, AttributeError):
    pass


def _names_a_size(item: Any) -> bool:
    return isinstance(item, Sequence) and not isinstance(item, str) and any(isinstance(size, str) for size in item)


def new_model(opset: int = 21, *, name: str = "main") -> Model:
    """An empty model. Add its inputs with `model.graph.add_input`, and its nodes with `model.builder()`."""
    return Model(Graph(name, opsets={"": check_opset(opset)}), ir_version_of_opset(opset))
