"""Transposes next to each other. `relayout` moves them across other operators."""

from graphopt.ir import Node, Value
from graphopt.rewrite import Match, Ops, P, require, rule

x = P.var("x")
inner = P.Transpose(x)
outer = P.Transpose(inner)


@rule(outer, shared=True)
def merge_transposes(m: Match, op: Ops) -> Value:
    """Two Transposes are one, or none."""
    first = m[inner].perm
    perm = [first[axis] for axis in m[outer].perm]
    return m[x] if perm == sorted(perm) else op.Transpose(m[x], perm=perm)


def _may_be_idle(node: Node) -> bool:
    perm = node.attributes.get("perm", ())
    return list(perm) == sorted(perm)


@rule(inner, when=_may_be_idle)
def remove_idle_transpose(m: Match, op: Ops) -> Value:
    """Remove a Transpose that moves no axis."""
    perm = m[inner].perm
    require(list(perm) == sorted(perm), "it moves an axis")
    return m[x]


RULES = [merge_transposes, remove_idle_transpose]
