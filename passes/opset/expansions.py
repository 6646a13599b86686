"""Inlines the expansion of a node."""

from __future__ import annotations

from collections.abc import Callable

from graphopt.ir import Graph, Model, Node, clone_node
from graphopt.ops import Expansion
from graphopt.passes.cleanup.inlining import replace_node
from graphopt.shapes import Inference


def fresh_inference() -> Callable[[Node], object]:
    """For nodes that are staged outside the graph. What it learns about sizes stays out of the model's facts."""
    return Inference(Model(Graph())).infer


def inline(expansion: Expansion, node: Node) -> list[Node]:
    """Put a node's expansion in its place, and return the new nodes. The two must have the same opset."""
    graph = node.graph
    graph.registry = graph.registry.with_domains(expansion.graph.registry.domains)
    pairs = zip(expansion.inputs, expansion.arguments, strict=True)
    copies = {stand_in: given for stand_in, given in pairs if stand_in and given}
    for value in expansion.graph.initializers:
        if value not in copies and value.initializer is not None and value.users:
            copies[value] = graph.add_initializer(value.initializer)
    added = [clone_node(inner, graph, node, copies) for inner in expansion.graph]
    if added:
        added[-1].name, added[-1].notes = node.name, node.notes
    made = {value for inner in added for value in inner.outputs}
    results = [value and copies[value] for value in expansion.outputs]
    for old, new in zip(node.outputs, results, strict=True):
        if new in made and old.shape is not None:
            new.type, new.contents = old.type, old.contents
        elif new is not None and new not in made and old.users:  # an operand passes through, and keeps its name
            graph.replace_uses(old, new)
    operands = dict.fromkeys(node.operands)
    replace_node(node, results)
    for value in operands:  # a weight that the expansion has repacked
        if value.graph is not None and value.producer is None and value.constant is not None and not value.users:
            graph.remove_initializer(value)
    return added
