"""The target's options, which allow extra assumptions, and the opset that its fusions need."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphopt.errors import UnsupportedError
from graphopt.ir import Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.onnxruntime_opsets import LAST_LOADABLE
from graphopt.passes.fusions import assume_regular_attention, request_new_operators
from graphopt.passes.fusions.advice import operator_at
from graphopt.passes.opset import convert_opset
from graphopt.rewrite import Pattern, PatternRule, Rewriter
from graphopt.rewrite.pattern_rule import RuleFunction

REGULAR = "onnxruntime.assume_regular"
SKIP_NORMS = "onnxruntime.skip_norms"
GROUP_QUERY = "onnxruntime.group_query"

_OPSETS = {"Attention": 14, "LayerNormalization": 17, "RMSNormalization": 23, "RotaryEmbedding": 23}
"""MultiHeadAttention exists at any opset, but stacking grouped queries needs Reshape's `allowzero`."""

_LANDMARKS = ("Neg", "Softmax", "Sqrt")


@graph_pass
def onnxruntime(
    model: Model, context: Context, *, assume_regular: bool = False, skip_norms: bool = False, group_query: bool = False
) -> None:
    """Take the options of the target. It does not change the model.

    `assume_regular` guarantees what `--opset` assumes about attention, and that ids are not negative, that padding
    masks hold only 0 and 1, and that ids and masks have one shape. `skip_norms` forms the Skip normalizations.
    `group_query` forms GroupQueryAttention: it implies `assume_regular`, and vouches that several new tokens after a
    cache come only in a batch of 1.
    """
    if assume_regular or group_query:
        context.assumptions.update([REGULAR, assume_regular_attention.name])
    if skip_norms:
        context.assumptions.add(SKIP_NORMS)
    if group_query:
        context.assumptions.add(GROUP_QUERY)


@graph_pass
def raise_opset_for_fusions(model: Model, context: Context) -> None:
    """Raise the opset just as far as the model's normalizations and attention need, unless the user chose one."""
    if any(record.name == request_new_operators.name for record in context.report.passes):  # --opset runs it
        return
    nodes = list(model.graph.walk())
    landmarks = [node for node in nodes if node.op in _LANDMARKS and node.operands and node.outputs]
    if not landmarks:
        return
    context.infer_shapes()
    opsets = _OPSETS | ({"Attention": 23} if REGULAR in context.assumptions else {})
    wanted = {opsets[found[0]] for node in landmarks if (found := operator_at(node))}
    limits = [context.target.max_opset, *(LAST_LOADABLE.get(node.op) for node in nodes)]
    highest = min(filter(None, limits), default=max(opsets.values()))
    opset = max((number for number in wanted if number <= highest), default=0)
    if opset > model.graph.opset and _converts(model, opset):
        context.run(convert_opset.configured(opset=opset))


def _converts(model: Model, opset: int) -> bool:
    try:
        Context(model.copy()).run(convert_opset.configured(opset=opset))
    except UnsupportedError:
        return False
    return True


class _OptionalRule(PatternRule):
    def __init__(self, function: RuleFunction, pattern: Pattern, option: str, **settings: Any) -> None:
        super().__init__(function, pattern, **settings)
        self._option = option

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        if self._option in rewriter.context.assumptions:
            super().apply(node, rewriter)


def optional_rule(pattern: Pattern, option: str, **settings: Any) -> Callable[[RuleFunction], PatternRule]:
    """Like `rule`, for one that runs only with this option of the target."""
    return functools.partial(_OptionalRule, pattern=pattern, option=option, **settings)
