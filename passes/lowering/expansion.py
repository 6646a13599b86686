"""Replaces nodes by their expansions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from graphopt.builder.expansion import Expansion, build_expansion, has_expansion
from graphopt.errors import DefinitionError
from graphopt.ir import Model, Node, Value
from graphopt.ir.clone import clone_node
from graphopt.manager import Context, graph_pass
from graphopt.passes.cleanup.inlining import replace_node
from graphopt.passes.opset import convert_opset
from graphopt.rewrite import Skip

_MAX_DEPTH = 32


def _is_not_standard(node: Node) -> bool:
    return not node.is_standard


@graph_pass
def expand_operators(
    model: Model, context: Context, *, where: Callable[[Node], bool] = _is_not_standard, raise_opset: bool = True
) -> None:
    """Write each operator from outside the standard with standard ones, where its definition says how.

    The opset is raised if an expansion needs that.
    """
    declined: set[Node] = set()
    for _ in range(_MAX_DEPTH):
        nodes = [node for node in model.graph.walk() if node not in declined and _is_chosen(model, node, where)]
        if not nodes:
            return
        needed = max(node.definition.opset for node in nodes if node.definition)
        if raise_opset and needed > model.graph.opset:
            context.run(convert_opset.configured(opset=needed))
            continue
        declined.update(nodes)
        inference = context.infer_shapes()
        for node in nodes:
            with contextlib.suppress(Skip):
                expansion = build_expansion(node, inference.infer)
                if expansion.graph.opset == model.graph.opset:
                    inline(expansion, node)
                    context.count("expand_operators")
                elif raise_opset:
                    declined.discard(node)
                    needed = max(needed, expansion.graph.opset)
        if raise_opset and needed > model.graph.opset:
            context.run(convert_opset.configured(opset=needed))
    raise DefinitionError(f"the expansion of {nodes[0].op} never ends: it must not build that operator again")


def inline(expansion: Expansion, node: Node) -> None:
    """Put a node's expansion in its place. The two must have the same opset."""
    graph = node.graph
    graph.registry = graph.registry.with_domains(expansion.graph.registry.domains)
    copies = {
        stand_in: given for stand_in, given in zip(expansion.inputs, node.inputs, strict=True) if stand_in and given
    }
    for value in expansion.graph.initializers:
        if value not in copies and value.initializer is not None:
            copies[value] = Value.of(value.initializer)
    added = [clone_node(inner, graph, node, copies) for inner in expansion.graph]
    if added:
        added[-1].name, added[-1].notes = node.name, node.notes
    replace_node(node, [value and copies[value] for value in expansion.outputs])


def _is_chosen(model: Model, node: Node, where: Callable[[Node], bool]) -> bool:
    return where(node) and has_expansion(node) and not model.callee(node)
