"""A summary of a model: interface, operators and size. It needs no shapes and reads no weights."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from graphopt.io import serialized_size
from graphopt.ir import Model, TensorType, Value
from graphopt.ir.dims.expr import declared_size
from graphopt.reporting.weights import parameter_counts


@dataclass(frozen=True)
class Port:
    """An input or an output, as the model declares it."""

    name: str
    type: str
    dtype: str | None
    shape: list[int | str | None] | None
    has_default: bool

    @staticmethod
    def of(value: Value) -> Port:
        declared, has_default = value.declared, value.is_input and value.initializer is not None
        if not isinstance(declared, TensorType):
            return Port(value.name, str(declared or "?"), None, None, has_default)
        shape = None if declared.shape is None else [declared_size(dim) for dim in declared.shape]
        sizes = "..." if shape is None else ", ".join("?" if size is None else str(size) for size in shape)
        text = f"{'sparse ' * declared.sparse}{declared.dtype}[{sizes}]"
        return Port(value.name, text, str(declared.dtype), shape, has_default)


@dataclass(frozen=True)
class Summary:
    bytes: int
    ir_version: int
    producer: str
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    nodes: int
    operators: dict[str, int]
    """Commonest first. Bodies are included, and each function's once."""
    subgraphs: int
    functions: int
    parameters: int
    parameter_bytes: int
    metadata: dict[str, str]

    @property
    def computing_nodes(self) -> int:
        """The count for headlines. A Constant only holds a weight, so making it an initializer saves nothing."""
        return self.nodes - self.operators.get("Constant", 0)


def summarize(model: Model, file_bytes: int | None = None) -> Summary:
    """The size is that of the files that the model came from, unless another is given."""
    if file_bytes is None:
        file_bytes = model.origin.nbytes if model.origin else serialized_size(model)
    operators = Counter(node.op for root in model.roots() for node in root.walk())
    tensors = parameter_counts(model)
    return Summary(
        bytes=file_bytes,
        ir_version=model.ir_version,
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        opsets={domain or "ai.onnx": version for domain, version in sorted(model.opsets.items())},
        inputs=[Port.of(value) for value in model.graph.inputs],
        outputs=[Port.of(value) for value in model.graph.outputs],
        nodes=operators.total(),
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        subgraphs=sum(len(root.graphs()) - 1 for root in model.roots()),
        functions=len(model.functions),
        parameters=sum(count for _, count in tensors),
        parameter_bytes=sum(tensor.nbytes for tensor, _ in tensors),
        metadata=dict(model.notes.metadata),
    )


def operator_changes(before: Summary, after: Summary) -> list[tuple[str, int, int]]:
    """Each operator with both counts: the largest change first, and the unchanged ones last."""
    rows = [(op, before.operators.get(op, 0), after.operators.get(op, 0)) for op in before.operators | after.operators]
    return sorted(rows, key=lambda row: (-abs(row[2] - row[1]), -row[1], row[0]))
