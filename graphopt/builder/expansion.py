"""A node, written with other operators by the expansion in its definition."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphopt.builder.cse import Twins
from graphopt.builder.ops import Infer, Ops
from graphopt.builder.skip import OpsetTooOld, Skip, require
from graphopt.errors import DefinitionError, UsageError, one_line
from graphopt.ir import Graph, Node, Type, Value
from graphopt.ir.schema import newest_opsets
from graphopt.ir.traits import Trait, is_random


@dataclass(frozen=True)
class Expansion:
    """A graph of its own, whose opset may be newer than the node's."""

    graph: Graph
    inputs: Sequence[Value | None]
    """What stands for each of the node's inputs: an input of the graph, or a constant."""
    outputs: Sequence[Value | None]
    """What stands for each of the node's outputs; None for one that is not wanted."""


def has_expansion(node: Node) -> bool:
    definition = node.definition
    return definition is not None and definition.expansion is not None


def build_expansion(node: Node, infer: Infer, types: Sequence[Type | None] | None = None) -> Expansion:
    """Expand at the oldest opset that allows it, given the facts of the inputs or else these types. Raises Skip."""
    definition = node.definition
    if definition is None or definition.expansion is None:
        raise Skip("it has no expansion")
    opset, newest = max(node.graph.opset, definition.opset), newest_opsets()[""]
    while True:
        try:
            expansion = _build(node, definition.expansion, opset, infer, types)
        except OpsetTooOld:
            if (opset := opset + 1) > newest:
                raise
        else:
            if Trait.RANDOM not in definition.traits and any(map(is_random, expansion.graph)):
                raise DefinitionError(f"the operator {node.op} draws random numbers, so it needs Trait.RANDOM")
            return expansion


def _build(
    node: Node, function: Callable[..., Any], opset: int, infer: Infer, types: Sequence[Type | None] | None
) -> Expansion:
    graph = node.graph.sibling({"": opset})
    inputs = [value and _stand_in(graph, value) for value in node.inputs]
    for value, given in zip(inputs, types or (), strict=False):
        if value is not None and value.is_input:
            value.type, value.contents = given, None
    op = Ops(graph, infer, Twins())
    results = _call(node, function, op, inputs)
    outputs: list[Value | None] = []
    for slot, value in enumerate(node.outputs):
        outputs.append(results[slot] if value.is_wanted and slot < len(results) else None)
        require(outputs[-1] or not value.is_wanted, f"its output {slot} is not implemented for these inputs")
    for staged in op.needed_for(filter(None, outputs)):
        graph.insert(staged)
    graph.set_outputs(filter(None, outputs))
    return Expansion(graph, inputs, outputs)


def _stand_in(graph: Graph, value: Value) -> Value:
    if (tensor := value.constant) is not None:
        return Value.of(tensor, name=value.name)
    stand_in = graph.add_input(value.name, None)
    stand_in.type, stand_in.contents = value.type, value.contents
    return stand_in


def _call(node: Node, function: Callable[..., Any], op: Ops, inputs: list[Value | None]) -> Sequence[Value | None]:
    schema = node.schema
    assert schema is not None
    omitted = [None for parameter in schema.inputs[len(inputs) :] if not parameter.variadic]
    keywords = {**schema.defaults, **node.attributes}
    if "wanted" in inspect.signature(function).parameters:
        keywords["wanted"] = (*(value.is_wanted for value in node.outputs), *[False] * len(schema.outputs))
    if "shared" in inspect.signature(function).parameters:
        keywords["shared"] = tuple(bool(value and len(value.users) > 1) for value in (*node.inputs, *omitted))
    try:
        results = function(op, *inputs, *omitted, **keywords)
    except Skip:
        raise
    except Exception as problem:
        # Expansions are written for valid nodes. Any other may sit in a branch that never runs.
        if isinstance(problem, ArithmeticError | LookupError | ValueError) and not isinstance(problem, UsageError):
            raise Skip(f"it is ill-formed: {one_line(problem)}") from problem
        raise _failure(node, function, problem) from problem
    results = results if isinstance(results, tuple | list) else [results]
    if not all(isinstance(result, Value | None) for result in results):
        raise DefinitionError(f"the expansion of {node.op} must return a Value, or a tuple of them")
    return list(results)


def _failure(node: Node, function: Callable[..., Any], problem: Exception) -> DefinitionError:
    frames = traceback.extract_tb(problem.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == function.__code__.co_filename]
    where = f" at line {lines[-1]}" if lines else ""
    return DefinitionError(f"the expansion of {node} fails{where}: {one_line(f'{type(problem).__name__}: {problem}')}")
