"""The rule engine: a rule is a pattern that reads like its formula, and a short function."""

from graphopt.builder.ops import Ops
from graphopt.builder.skip import Skip, known, require
from graphopt.rewrite.constructors import P
from graphopt.rewrite.driver import Rewriter
from graphopt.rewrite.explanation import Explanation, explain
from graphopt.rewrite.match import Match
from graphopt.rewrite.pattern import Pattern
from graphopt.rewrite.pattern_rule import PatternRule, rule
from graphopt.rewrite.rules import Rule, RuleSet, node_rule
from graphopt.rewrite.searching import find
from graphopt.rewrite.view import NodeView, setting

__all__ = [
    "Explanation",
    "Match",
    "NodeView",
    "Ops",
    "P",
    "Pattern",
    "PatternRule",
    "Rewriter",
    "Rule",
    "RuleSet",
    "Skip",
    "explain",
    "find",
    "known",
    "node_rule",
    "require",
    "rule",
    "setting",
]
