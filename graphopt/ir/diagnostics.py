"""Error messages for invalid operators and attributes, raised when a node is added or changed."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphopt.errors import GraphError, GraphoptWarning, unknown_name
from graphopt.ir.schema import operators, versions

if TYPE_CHECKING:
    from graphopt.ir.node import Node

_TYPO = 0.85
"""A name this similar to an operator's is assumed to be a typo."""


def check_operator(node: Node) -> None:
    """Any name may stand in another domain. In the default one, some runtimes have operators of their own too."""
    if node.domain or node.is_standard or not node.opset:
        return
    registry = node.graph.registry
    if registry.find(node.op) or node.op in registry.kernels:
        return
    if since := next((schema.since for schema in versions(node.op)), None):
        advice = f"raise it first, as graphopt.optimize(model, opset={since}) does"
        raise GraphError(f"{node.op} needs opset {since}, and the model has {node.opset}: {advice}")
    if "::" in node.op_type:
        domain, _, name = node.op_type.rpartition("::")
        raise GraphError(f"give the operator and its domain separately: add_node({name!r}, ..., domain={domain!r})")
    if any(other.op == node.op for other in node.graph.walk()):
        return
    problem = f"{unknown_name('operator', node.op, operators())} An operator of your own takes a domain=."
    if any(_is_typo_of(node.op.lower(), known.lower()) for known in operators()):
        raise GraphError(problem)
    warnings.warn(problem.replace("' An", "'. An"), GraphoptWarning, stacklevel=3)


def check_attributes(node: Node, names: Iterable[str]) -> None:
    schema = node.schema if node.is_standard else None
    for name in names if schema else ():
        assert schema is not None
        if name in schema.attributes:
            continue
        if any(parameter.name == name for parameter in schema.inputs):
            slot = [parameter.name for parameter in schema.inputs].index(name)
            raise GraphError(f"{node.op} takes {name!r} as input {slot} at opset {node.opset}, and not as an attribute")
        raise GraphError(str(unknown_name(f"attribute of {node.op} at opset {node.opset}", name, schema.attributes)))


def _is_typo_of(name: str, known: str) -> bool:
    import difflib

    return sorted(name) == sorted(known) or difflib.SequenceMatcher(None, name, known).ratio() >= _TYPO
