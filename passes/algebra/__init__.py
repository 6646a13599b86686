"""Algebraic simplification, with identities that also hold for NaN, infinity and signed zeros."""

from graphopt.passes.algebra import arithmetic, clips, logic, neutral, one_hot, reductions
from graphopt.rewrite import RuleSet

ALGEBRA = RuleSet(
    [*neutral.RULES, *arithmetic.RULES, *clips.RULES, *logic.RULES, *reductions.RULES, *one_hot.RULES],
    name="algebra",
    doc="Shorten arithmetic and logic.",
)
