"""The rule engine: a rule is a pattern that reads like its formula, and a short function."""

import importlib
from typing import TYPE_CHECKING

from graphopt.builder.cse import CSETable
from graphopt.builder.ops import Ops
from graphopt.builder.skip import Skip, known, require
from graphopt.rewrite.constructors import P
from graphopt.rewrite.discrete import Sensitivity, is_reproducible
from graphopt.rewrite.driver import Rewriter
from graphopt.rewrite.literals import acts_as_scalar, uniform_number
from graphopt.rewrite.match import Match
from graphopt.rewrite.patch import can_copy
from graphopt.rewrite.pattern import Pattern
from graphopt.rewrite.pattern_rule import PatternRule, rule
from graphopt.rewrite.rules import Rule, RuleSet, node_rule
from graphopt.rewrite.searching import find
from graphopt.rewrite.sweeps import sweep_rule
from graphopt.rewrite.view import NodeView, setting

if TYPE_CHECKING:
    from graphopt.rewrite.explanation import Explanation, explain
else:

    def __getattr__(name: str) -> object:
        if name not in ("Explanation", "explain"):  # for debugging, so not loaded at start-up
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.explanation"), name)


__all__ = [
    "CSETable",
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
    "Sensitivity",
    "Skip",
    "acts_as_scalar",
    "can_copy",
    "explain",
    "find",
    "is_reproducible",
    "known",
    "node_rule",
    "require",
    "rule",
    "setting",
    "sweep_rule",
    "uniform_number",
]
