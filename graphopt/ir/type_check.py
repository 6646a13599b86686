"""Element types against an operator's signature."""

from collections.abc import Iterable

from graphopt.ir.dtype import DType
from graphopt.ir.node import Node


def type_problem(node: Node, dtypes: Iterable[DType]) -> str | None:
    """How inputs of these element types miss the node's schema, as the end of a sentence. UNDEFINED fits anywhere."""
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
