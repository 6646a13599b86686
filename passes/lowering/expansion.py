"""Replaces nodes by their expansions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from graphopt.errors import DefinitionError
from graphopt.ir import Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.ops import Expansion, build_expansion, expansions_of, has_expansion
from graphopt.passes.opset import convert_opset
from graphopt.passes.opset.expansions import inline
from graphopt.passes.opset.lowering import OpsetLowering
from graphopt.rewrite import Skip, require

_MAX_DEPTH = 32


def _is_not_standard(node: Node) -> bool:
    return not node.is_standard


@graph_pass
def expand_operators(
    model: Model, context: Context, *, where: Callable[[Node], bool] = _is_not_standard, raise_opset: bool = True
) -> None:
    """Expand (decompose) the chosen operators into others. By default, all that are outside the standard.

    A standard operator is expanded only in a way that leaves none of the chosen nodes. For any other the opset is
    raised if its expansion needs that; without `raise_opset`, the expansion is lowered instead.
    """

    def is_chosen(node: Node) -> bool:
        return where(node) and not model.callee(node)

    _expand_foreign(model, context, lambda node: has_expansion(node) and is_chosen(node), raise_opset)
    if where is _is_not_standard:
        return
    context.infer_shapes()
    lowering = OpsetLowering(model.graph.opset)
    for node in [node for node in model.graph.walk() if node.is_standard and is_chosen(node)]:
        with contextlib.suppress(Skip):
            inline(_legal_expansion(node, where, lowering), node)
            context.count("expand_operators")


def why_not_expanded(node: Node, where: Callable[[Node], bool]) -> str:
    """Why `expand_operators` leaves a node, whose facts are inferred. Empty if it would expand it."""
    try:
        _legal_expansion(node, where, OpsetLowering(node.graph.opset))
    except Skip as reason:
        return str(reason)
    return ""


def _legal_expansion(
    node: Node, where: Callable[[Node], bool], lowering: OpsetLowering, outer: tuple[str, ...] = ()
) -> Expansion:
    """The first way to write a node that, expanded further as needed, has no chosen node. Raises Skip."""
    reason = "it has no expansion"
    for build in expansions_of(node, lowering.infer, lowering.target):
        try:
            expansion, path = lowering.lowered(build()), (*outer, node.op)
            for inner in [inner for inner in expansion.graph.walk() if where(inner)]:
                require(inner.op not in path, f"its expansion needs {inner.op}")
                try:
                    inline(_legal_expansion(inner, where, lowering, path), inner)
                except Skip:
                    raise Skip(f"its expansion needs {inner.op}") from None
        except Skip as refusal:
            reason = str(refusal)
        else:
            return expansion.refreshed()
    raise Skip(reason)


def _expand_foreign(model: Model, context: Context, is_chosen: Callable[[Node], bool], raise_opset: bool) -> None:
    declined: set[Node] = set()
    for _ in range(_MAX_DEPTH):
        if any(map(has_expansion, model.graph.walk())):
            context.infer_shapes()
        nodes = [node for node in model.graph.walk() if node not in declined and is_chosen(node)]
        if not nodes:
            return
        needed = max(node.definition.opset for node in nodes if node.definition)
        if raise_opset and needed > model.graph.opset:
            context.run(convert_opset.configured(opset=needed))
            continue
        declined.update(nodes)
        infer, lowering = context.infer_shapes().infer, OpsetLowering(model.graph.opset)
        for node in nodes:
            with contextlib.suppress(Skip):
                expansion = build_expansion(node, infer)
                if raise_opset and expansion.graph.opset > model.graph.opset:
                    declined.discard(node)
                    needed = max(needed, expansion.graph.opset)
                elif model.graph.opset >= 7:
                    inline(lowering.lowered(expansion), node)
                    context.count("expand_operators")
        if raise_opset and needed > model.graph.opset:
            context.run(convert_opset.configured(opset=needed))
    raise DefinitionError(f"the expansion of {nodes[0].op} never ends: it must not build that operator again")
