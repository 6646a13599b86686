"""Signature checks at load time, so that passes and kernels can rely on the form of a standard node."""

from collections.abc import Callable

from graphopt.errors import ModelError
from graphopt.ir.conformance import signature_problem
from graphopt.ir.dtype import DType
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.schema import find_schema


def check_node(node: Node) -> None:
    schema = find_schema(node.op, node._graph._store.opsets.get(node.domain, 0))
    if schema is None:
        return
    problem = signature_problem(node, schema)
    if problem is None and schema.inputs and schema.inputs[-1].variadic:
        problem = _variadic_problem(node, len(schema.inputs) - 1)
    if problem is None and node.op in _CHECKS:
        problem = _CHECKS[node.op](node)
    if problem is not None:
        raise ModelError(f"{node} {problem}; export the model again")


def _variadic_problem(node: Node, first: int) -> str | None:
    if None in node.inputs[first:]:
        return "has an input without a name"
    return "has no inputs" if not node.inputs and node.op != "Loop" else None


def _body_problem(node: Node, attribute: str, inputs: int, outputs: int) -> str | None:
    body = node.attributes[attribute]
    if not isinstance(body, Graph):
        return None
    if not sum(value.initializer is None for value in body.inputs) <= inputs <= len(body.inputs):
        return f"gives its {attribute} {inputs} inputs, but that takes {len(body.inputs)}"
    if len(body.outputs) != outputs:
        return f"needs {outputs} outputs from its {attribute}, but that gives {len(body.outputs)}"
    return None


def _if_problem(node: Node) -> str | None:
    count = len(node.outputs)
    return _body_problem(node, "then_branch", 0, count) or _body_problem(node, "else_branch", 0, count)


def _loop_problem(node: Node) -> str | None:
    if len(node.outputs) < len(node.inputs) - 2:
        return "has fewer outputs than carried values"
    return _body_problem(node, "body", max(len(node.inputs), 2), len(node.outputs) + 1)


def _scan_problem(node: Node) -> str | None:
    return _body_problem(node, "body", len(node.inputs) - (node.opset < 9), len(node.outputs))


def _constant_problem(node: Node) -> str | None:
    schema = node.schema
    count = sum(name in schema.attributes for name in node.attributes) if schema else 1
    if count == 1 and len(node.attributes) > 1:
        return "has an attribute that Constant does not take"
    return None if count == 1 else f"has {count} values, but needs exactly one"


def _cast_problem(node: Node) -> str | None:
    target = node.attributes["to"]
    return f"casts to the unknown type {target}" if type(target) is int and not 0 < target <= max(DType) else None


_CHECKS: dict[str, Callable[[Node], str | None]] = {
    "Cast": _cast_problem,
    "Constant": _constant_problem,
    "If": _if_problem,
    "Loop": _loop_problem,
    "Scan": _scan_problem,
}
