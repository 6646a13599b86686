"""Some nodes of a graph, at any depth, as a model of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphopt.errors import UnsupportedError
from graphopt.ir import Function, Graph, Model, Node, TensorType, Type, Value
from graphopt.ir.clone import clone_graph, clone_node
from graphopt.ir.model import FunctionKey
from graphopt.shapes import Declarer

_FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4


def extracted(
    source: Model, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value], *, defaults: bool
) -> Model:
    """It costs what the nodes hold, whatever the size of the source. Inputs and outputs get names of their own."""
    graph, declarer = source.graph.sibling({}, source.graph.name), Declarer(source.graph)
    copies: dict[Value, Value] = {}
    for value in inputs:
        if (tensor := value.constant) is not None:
            copy = graph.add_initializer(tensor, value.name)
        else:
            copy = graph.add_input(
                value.name, _declared(value, source, declarer), value.initializer if defaults else None
            )
            copy.type, copy.contents = value.type, value.contents
        copies[value] = copy
    for node in nodes:
        clone_node(node, graph, None, copies)
    for value in outputs:
        copies[value].declared, copies[value].omitted = _declared(value, source, declarer), False
    graph.set_outputs(copies[value] for value in outputs)
    _name_interface(graph)
    version = max(source.ir_version, _FIRST_IR_WITH_CONSTANT_INITIALIZERS)
    return Model(graph, version, _called(source, graph))


def _declared(value: Value, source: Model, declarer: Declarer) -> Type:
    """Only the interface of the source is taken at its word: what a file declares for other values may be stale."""
    if value.graph is source.graph and value.is_input and value.declared is not None:
        return value.declared
    is_output = value.graph is source.graph and value.is_output
    found = value.type if value.shape is None and not is_output else declarer.declare(value, trust_names=is_output)
    if found is None or (isinstance(found, TensorType) and not found.dtype):
        raise UnsupportedError(f"the type of {value.name!r} cannot be inferred")
    return found


def _name_interface(graph: Graph) -> None:
    values = dict.fromkeys([*graph.inputs, *graph.outputs])
    taken, named = {value.name for value in values}, {""}
    for number, value in enumerate(values):
        if value.name in named:
            value.name = f"{value.name or 'value'}_{number}"
            while value.name in taken:
                value.name += "_"
            taken.add(value.name)
        named.add(value.name)


def _called(source: Model, graph: Graph) -> dict[FunctionKey, Function]:
    """Copies of the functions that a graph needs, in the order of the source."""
    called: set[FunctionKey] = set()
    pending = [graph] if source.functions else []
    while pending:
        for node in pending.pop().walk():
            if (function := source.callee(node)) and function.key not in called:
                called.add(function.key)
                pending.append(function.body)
    return {key: replace(item, body=clone_graph(item.body)) for key, item in source.functions.items() if key in called}
