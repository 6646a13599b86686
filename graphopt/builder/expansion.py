"""Expansion (decomposition): a node rewritten with simpler operators, as its definition says."""

from __future__ import annotations

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphopt.builder.cse import CSETable
from graphopt.builder.ops import Infer, Ops
from graphopt.builder.skip import OpsetTooOld, Skip, require
from graphopt.errors import DefinitionError, UsageError, cause_of, one_line
from graphopt.ir import Graph, Node, Type, Value
from graphopt.ir.schema import newest_opsets
from graphopt.ir.traits import Trait, is_random


@dataclass(frozen=True)
class Expansion:
    """A graph of its own, whose opset may be newer than the node's."""

    graph: Graph
    inputs: Sequence[Value | None]
    """The counterpart of each of the node's inputs: an input of this graph, or a constant."""
    outputs: Sequence[Value | None]
    """The counterpart of each of the node's outputs; None for one that is not wanted."""
    arguments: Sequence[Value | None]
    """The values of the node's graph that `inputs` stand for."""

    def refreshed(self) -> Expansion:
        """After edits of the graph, which may have replaced its outputs."""
        results = iter(self.graph.outputs)
        return replace(self, outputs=[value and next(results) for value in self.outputs])


class AnyOf:
    """Several ways to expand an operator, best first. Legalizing takes the first whose nodes are legal."""

    def __init__(self, *ways: Callable[..., Any]) -> None:
        self.ways = ways

    def __call__(self, op: Ops, /, *inputs: Any, **attributes: Any) -> Any:
        for way in self.ways[:-1]:
            with contextlib.suppress(Skip):
                return way(op, *inputs, **attributes)
        return self.ways[-1](op, *inputs, **attributes)


def has_expansion(node: Node) -> bool:
    """Whether it can run as its expansion. A standard operator never does: its expansion is for legalizing."""
    definition = node.definition
    return definition is not None and definition.expansion is not None and not node.is_standard


def alternative_expansions(node: Node) -> Sequence[Callable[..., Any]]:
    expansion = node.definition.expansion if node.definition else None
    return () if expansion is None else expansion.ways if isinstance(expansion, AnyOf) else (expansion,)


def build_expansion(
    node: Node,
    infer: Infer,
    types: Sequence[Type | None] | None = None,
    *,
    way: Callable[..., Any] | None = None,
    opset: int | None = None,
) -> Expansion:
    """Expand, given the facts of the inputs or else these types. Raises Skip.

    The result has the oldest opset that allows it, from `opset` on, which by default is the node's.
    """
    definition = node.definition
    if definition is None or definition.expansion is None:
        raise Skip("it has no expansion")
    function = functools.partial(_call, node, way or definition.expansion)
    opset, newest = max(opset or node.graph.opset, definition.opset), newest_opsets()[""]
    while True:
        try:
            expansion = build_replacement(node, node.inputs, function, opset, infer, types)
        except OpsetTooOld:
            if (opset := opset + 1) > newest:
                raise
        else:
            if Trait.RANDOM not in definition.traits and any(map(is_random, expansion.graph)):
                raise DefinitionError(f"the operator {node.op} generates random numbers, so it needs Trait.RANDOM")
            return expansion


def build_replacement(
    node: Node,
    arguments: Sequence[Value | None],
    function: Callable[[Ops, list[Value | None]], Sequence[Value | None]],
    opset: int,
    infer: Infer,
    types: Sequence[Type | None] | None = None,
) -> Expansion:
    """The graph in which a function computes the node's outputs from placeholders for the arguments."""
    graph = node.graph.sibling({"": opset})
    inputs = [value and stand_in_for(value, graph) for value in arguments]
    for value, given in zip(inputs, types or (), strict=False):
        if value is not None and value.is_input:
            value.type, value.contents = given, None
    op = Ops(graph, infer, CSETable())
    results = function(op, inputs)
    outputs: list[Value | None] = []
    for slot, value in enumerate(node.outputs):
        outputs.append(results[slot] if value.is_wanted and slot < len(results) else None)
        is_needed = value.users if node.is_standard and slot else value.is_wanted
        require(outputs[-1] or not is_needed, f"its output {slot} is not implemented for these inputs")
    for staged in op.needed_for(filter(None, outputs)):
        graph.insert(staged)
    graph.set_outputs(filter(None, outputs))
    return Expansion(graph, inputs, outputs, arguments)


def stand_in_for(value: Value, graph: Graph) -> Value:
    """A placeholder for a value of another graph: a constant, or a new input with the same facts."""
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
    parameters = inspect.signature(function).parameters
    if node.is_standard:  # one function serves all versions, and any number of outputs
        offered = {"version": schema.since, "outputs": len(node.outputs)}
        keywords.update({name: content for name, content in offered.items() if name in parameters})
    if "wanted" in parameters:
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
    code = getattr(inspect.unwrap(function), "__code__", None)
    lines = [frame.lineno for frame in frames if code and frame.filename == code.co_filename]
    where = f" at line {lines[-1]}" if lines else ""
    return DefinitionError(f"the expansion of {node} fails{where}: {cause_of(problem)}")
