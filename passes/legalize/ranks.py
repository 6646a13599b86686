"""Lowers the rank of tensors, by merging adjacent axes around each operator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from graphopt.errors import UsageError
from graphopt.ir import Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.ops import Trait
from graphopt.ops.sizes import sizes
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.initializers.constants import remove_dead_initializers
from graphopt.passes.legalize.rank_rules import Job, rule_for
from graphopt.passes.legalize.views import LowRankView
from graphopt.passes.lowering.expansion import expand_operators
from graphopt.passes.opset.expansions import fresh_inference
from graphopt.rewrite import CSETable, Ops, Skip, require

_LOWEST_LIMIT = 3


@graph_pass
def lower_ranks(model: Model, context: Context, *, limit: int = 4) -> None:
    """Rewrite nodes so that no tensor has more than `limit` axes.

    An input, an output or the operand of a node that needs its axes, such as a 3-D Conv, keeps them behind a Reshape.
    """
    if limit < _LOWEST_LIMIT:
        raise UsageError(f"ranks can be lowered to {_LOWEST_LIMIT} or more, not to {limit}")

    def is_high(node: Node) -> bool:
        return any((value.rank or 0) > limit for value in (*node.operands, *node.outputs))

    context.infer_shapes()
    if model.graph.opset < 7 or not any(map(is_high, model.graph.walk())):
        return
    context.run(expand_operators.configured(where=lambda node: is_high(node) and not rule_for(node), raise_opset=False))
    context.infer_shapes()
    lowering = _RankLowering(limit, fresh_inference())
    for node in list(model.graph.walk()):
        if is_high(node) and not model.callee(node):
            with contextlib.suppress(Skip):
                context.count("lower_ranks", lowering.lower(node))
    context.run(remove_dead_nodes)
    context.run(remove_dead_initializers)


class _RankLowering:
    """Each result is reshaped to its old shape. Lowered users read its view instead, which leaves that Reshape dead."""

    def __init__(self, limit: int, infer: Callable[[Node], object]) -> None:
        self._limit, self._infer = limit, infer
        self._views: dict[Value, LowRankView] = {}
        self._cse = CSETable()

    def lower(self, node: Node) -> bool:
        rule = rule_for(node)
        if rule is None:
            return False
        op, graph = Ops(node.graph, self._infer, self._cse), node.graph
        is_boundary = node.operands[0] not in self._views and node.operands[0].constant is None
        require(not (is_boundary and Trait.MEASURING in node.traits), "it reads no element")
        try:
            views = rule(
                Job(node, op, self._limit, lambda value: self._views.get(value) or LowRankView(value, sizes(op, value)))
            )
        except (ArithmeticError, LookupError, ValueError) as problem:
            raise Skip("it is ill-formed") from problem
        is_kept = is_boundary and Trait.RESHAPING in node.traits
        results = node.outputs if is_kept else [view.shaped(op, view.sizes) for view in views]
        held = [item for view in views for item in (view.data, *view.sizes) if isinstance(item, Value)]
        added = op.needed_for([*results, *held])
        for staged in added:
            graph.insert(staged, node)
            self._cse.add(staged)
        fresh = {value for staged in added for value in staged.outputs}
        for old, new, view in zip(node.outputs, results, views, strict=True):
            if new in fresh:
                new.type, new.contents = old.type, old.contents
            if (old.rank or 0) > self._limit:
                self._views[new] = view
            if old.users and new is not old:
                (graph.supersede if new in fresh else graph.replace_uses)(old, new)
        if not is_kept:
            graph.remove(node)
        return not is_kept
