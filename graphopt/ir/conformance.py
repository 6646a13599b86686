"""Checks a node against its operator's signature."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphopt.ir.attributes import AttributeRef
from graphopt.ir.dtype import DType
from graphopt.ir.schema import AttributeKind, OperatorSchema, Parameter
from graphopt.ir.tensor import Tensor
from graphopt.ir.types import TensorType

if TYPE_CHECKING:
    from graphopt.ir.node import Node
    from graphopt.ir.value import Value

_PYTHON_TYPES = {"INT": int, "FLOAT": float, "STRING": str, "TENSOR": Tensor}


def signature_problem(node: Node, schema: OperatorSchema | None = None) -> str | None:
    """How a node's inputs, outputs or required attributes violate its schema, as the end of a sentence."""
    schema = schema or node.schema
    if schema is None:
        return None
    inputs, outputs = _usual_counts(schema)
    complete = all(node._inputs) and (not schema.required or schema.required <= node._attributes.keys())
    if complete and len(node._inputs) in inputs and len(node._outputs) in outputs:
        return None
    for slot, parameter in enumerate(schema.inputs):
        if not parameter.optional and not parameter.variadic and node.input(slot) is None:
            return f"lacks its input {parameter.name!r}"
    if node.inputs and schema.input(len(node.inputs) - 1) is None:
        return f"has {len(node.inputs)} inputs, but takes at most {len(schema.inputs)} at opset {node.opset}"
    if node.outputs and schema.output(len(node.outputs) - 1) is None:
        return f"has {len(node.outputs)} outputs, but gives at most {len(schema.outputs)} at opset {node.opset}"
    if len(node.outputs) < sum(not parameter.optional for parameter in schema.outputs):
        return "lacks an output"
    for name in sorted(schema.required):
        if name not in node.attributes:
            return f"lacks its attribute {name!r}"
    return None


def attribute_problem(node: Node, schema: OperatorSchema) -> str | None:
    """An attribute that the schema lacks, or has of another kind, as the end of a sentence."""
    for name, content in node.attributes.items():
        kind = schema.attributes.get(name)
        if kind is None and not schema.takes_any_attribute:
            return f"has the attribute {name!r}, which is not implemented"
        if kind is not None and not _is_of_kind(content, kind):
            return f"needs its attribute {name!r} to be of kind {kind.name.lower()}"
    return None


def type_problem(node: Node, dtypes: Iterable[DType]) -> str | None:
    """How these input types violate the node's schema, as the end of a sentence. UNDEFINED fits anywhere."""
    schema = node.schema
    if schema is None:
        return None
    # The schema's table does not say which variadic inputs may differ: those of control flow and of training.
    may_differ = bool(node.bodies or node.domain)
    bound: dict[str, DType] = {}
    for slot, dtype in enumerate(dtypes):
        parameter = schema.input(slot)
        if not dtype or parameter is None:
            continue
        if dtype not in parameter.dtypes:
            return f"cannot take a tensor of {dtype} for its input {parameter.name!r} at opset {node.opset}"
        if not (parameter.variadic and may_differ) and bound.setdefault(parameter.type_name, dtype) != dtype:
            return f"needs inputs of one element type, but gets {bound[parameter.type_name]} and {dtype}"
    return None


def typed_parameters(node: Node) -> list[tuple[Parameter, Value]]:
    """The inputs and outputs of a node whose element type is known, each with its part of the signature."""
    schema = node.schema
    if schema is None:
        return []
    parameters = _parameters(schema, len(node._inputs), len(node._outputs))
    typed = []
    for parameter, value in zip(parameters, (*node._inputs, *node._outputs), strict=True):
        if parameter and value is not None and type(found := value.type) is TensorType and found.dtype:
            typed.append((parameter, value))
    return typed


@functools.lru_cache(maxsize=1024)
def _parameters(schema: OperatorSchema, inputs: int, outputs: int) -> tuple[Parameter | None, ...]:
    return *map(schema.input, range(inputs)), *map(schema.output, range(outputs))


def _is_of_kind(content: Any, kind: AttributeKind) -> bool:
    if isinstance(content, AttributeRef):
        return True
    element = _PYTHON_TYPES.get(kind.name.removesuffix("S"), object)
    if kind.name.endswith("S"):
        return isinstance(content, tuple) and all(isinstance(item, element) for item in content[:1])
    return isinstance(content, element)


@functools.lru_cache(maxsize=4096)
def _usual_counts(schema: OperatorSchema) -> tuple[range, range]:
    """Numbers of inputs and of outputs that are surely right, so that most nodes need no closer look."""

    def counts(parameters: tuple[Parameter, ...]) -> range:
        least = max((slot + 1 for slot, parameter in enumerate(parameters) if not parameter.optional), default=0)
        return range(least, 1 << 31 if parameters and parameters[-1].variadic else len(parameters) + 1)

    return counts(schema.inputs), counts(schema.outputs)
