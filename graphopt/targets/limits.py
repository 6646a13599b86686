"""Common kinds of limits."""

from collections.abc import Collection, Mapping
from typing import Any

from graphopt.errors import unknown_name
from graphopt.ir import DType, Node, Value
from graphopt.ir.schema import versions
from graphopt.manager.target import Limit, check_operator


def constant_inputs(names: Mapping[str, Collection[str]]) -> Limit:
    """By operator, the inputs that must be constants, as in `{"Reshape": ["shape"]}`."""
    for op, inputs in names.items():
        _check_names(op, "input", inputs, [each.name for schema in versions(op) for each in schema.inputs])

    def limit(node: Node) -> str | None:
        for slot, value in enumerate(node.inputs if node.op in names else ()):
            parameter = node.schema.input(slot) if node.schema else None
            if value is not None and value.constant is None and parameter and parameter.name in names[node.op]:
                return f"{node.op} with a computed {parameter.name!r} is not supported"
        return None

    return limit


def attribute_values(choices: Mapping[str, Mapping[str, Collection[Any]]]) -> Limit:
    """By operator and attribute, the only values that it may have, as in `{"Resize": {"mode": ["nearest"]}}`.

    Of an attribute that is a list, each element must be one of them.
    """
    for op, attributes in choices.items():
        _check_names(op, "attribute", attributes, [name for schema in versions(op) for name in schema.attributes])

    def limit(node: Node) -> str | None:
        for name, allowed in choices.get(node.op, {}).items():
            found = node.get(name, ())
            for item in found if isinstance(found, tuple) else (found,):
                if item not in allowed:
                    return f"{node.op} with {name}={item!r} is not supported"
        return None

    return limit


def data_of(node: Node) -> Value | None:
    """The operand that decides which type it works on."""
    return node.input(1 if node.op == "Where" else 0)


def data_types(choices: Mapping[str, Collection[DType]]) -> Limit:
    """By operator, the only element types of its data."""
    for op in choices:
        check_operator(op)

    def limit(node: Node) -> str | None:
        data = data_of(node) if node.op in choices else None
        if data is None or not data.dtype or data.dtype in choices[node.op]:
            return None
        is_folded = node.op == "Transpose" and data.constant is not None  # a weight that two layers share
        return None if is_folded else f"{node.op} on {data.dtype} is not supported"

    return limit


def _check_names(op: str, kind: str, given: Collection[str], known: list[str]) -> None:
    check_operator(op)
    for name in given if versions(op) else ():
        if name not in known:
            raise unknown_name(f"{kind} of {op}", name, dict.fromkeys(known))
