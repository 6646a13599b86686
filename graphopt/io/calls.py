"""Rejects function calls that cannot be inlined: recursive, too large, or with the wrong signature."""

import graphlib
from typing import NamedTuple

from graphopt.errors import ModelError
from graphopt.io.limits import MAX_CALL_DEPTH, MAX_EXPANDED_NODES, MAX_NESTING
from graphopt.ir.graph import Graph
from graphopt.ir.model import Function, Model
from graphopt.ir.node import Node


class _Extent(NamedTuple):
    """The size of a graph after every call is inlined."""

    nodes: int = 0
    nesting: int = 0
    call_depth: int = 0


def check_calls(model: Model) -> None:
    if not model.functions:
        return
    callees = {function: _callees(model, function) for function in model.functions.values()}
    try:
        order = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        name = error.args[1][0].name
        raise ModelError(f"function {name!r} is recursive, which ONNX forbids; write it as a Loop") from None
    extents: dict[Function, _Extent] = {}
    for function in order:
        parts = [_extent(model, graph, extents) for graph in _graphs(function)]
        nodes, nesting, call_depth = zip(*parts, strict=True)
        extents[function] = _Extent(sum(nodes), max(nesting), max(call_depth))
        if max(call_depth) >= MAX_CALL_DEPTH:
            raise ModelError(f"function {function.name!r} calls others past the limit of {MAX_CALL_DEPTH} levels")
    whole = _extent(model, model.graph, extents)
    if whole.nodes - sum(1 for _ in model.graph.walk()) > MAX_EXPANDED_NODES:
        raise ModelError(f"the model's functions expand past the limit of {MAX_EXPANDED_NODES:,} nodes")
    if whole.nesting > MAX_NESTING:
        raise ModelError(f"subgraphs are nested, through functions, past the limit of {MAX_NESTING} levels")


def _graphs(function: Function) -> list[Graph]:
    defaults = (item for d in function.attributes.values() for item in (d if isinstance(d, tuple) else (d,)))
    return [function.body, *(item for item in defaults if isinstance(item, Graph))]


def _callees(model: Model, function: Function) -> list[Function]:
    return [callee for graph in _graphs(function) for node in graph.walk() if (callee := model.callee(node))]


def _extent(model: Model, graph: Graph, extents: dict[Function, _Extent]) -> _Extent:
    nodes, nesting, call_depth = len(graph), 0, 0
    for node in graph:
        for body in node.bodies:
            inner = _extent(model, body, extents)
            nodes += inner.nodes
            nesting, call_depth = max(nesting, inner.nesting + 1), max(call_depth, inner.call_depth)
        if (callee := model.callee(node)) is not None:
            _check_arity(node, callee)
            inner = extents[callee]
            nodes += inner.nodes
            nesting, call_depth = max(nesting, inner.nesting), max(call_depth, inner.call_depth + 1)
    return _Extent(nodes, nesting, call_depth)


def _check_arity(node: Node, callee: Function) -> None:
    inputs, outputs = len(callee.body.inputs), len(callee.body.outputs)
    if any(node.inputs[inputs:]):
        raise ModelError(f"{node} has {len(node.inputs)} inputs, but its function takes {inputs}")
    if not all(value.omitted for value in node.outputs[outputs:]):
        raise ModelError(f"{node} has {len(node.outputs)} outputs, but its function gives {outputs}")
