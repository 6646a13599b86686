"""Booleans and bytes as floats, for an operator that a target has only for wider types."""

from graphopt.ir import DType, Value
from graphopt.manager.target import Limit
from graphopt.rewrite import Match, Ops, P, PatternRule, require, rule
from graphopt.targets.limits import data_of

_NARROW = DType.BOOL, DType.INT8, DType.UINT8

_EXACT = {"Concat", "Equal", "Expand", "NonZero", "Pad", "Split", "Tile", "Transpose", "Trilu", "Where"}
"""Their results are the same in any type that holds the values."""


def widening_rule(limit: Limit) -> PatternRule:
    """The rule that rewrites what this limit on types refuses."""

    @rule(P.op(_EXACT), opset=11, grows=True, trust_shape=True)
    def widen_to_float(m: Match, op: Ops) -> dict[Value, Value]:
        """Move or compare booleans and bytes as floats."""
        node = m.root
        data = data_of(node)
        require(data and data.dtype in _NARROW and limit(node), "the target takes its type")
        condition = node.inputs[: node.op == "Where"]
        inputs = [
            op.Cast(value, to=DType.FLOAT) if value and value.dtype in _NARROW else value
            for value in node.inputs[len(condition) :]
        ]
        wide = op.node(node.op, *condition, *inputs, outputs=len(node.outputs), **node.attributes)
        pairs = zip(node.outputs, wide.outputs, strict=True)
        return {old: op.Cast(new, to=old.dtype) if new.dtype is DType.FLOAT else new for old, new in pairs}

    return widen_to_float
