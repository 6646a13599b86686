"""Looks up the rules to try at a node."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from graphopt.rewrite.rules import Rule

Candidates: TypeAlias = "tuple[list[Rule], list[Rule]]"
"""The rules to try at once, and the late ones."""


class RuleIndex(dict[tuple[str, frozenset[str]], Candidates]):
    """Keyed by an operator and those that feed it. It fills as nodes are met."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._by_operator: dict[str, list[Rule]] = {}

    def __missing__(self, key: tuple[str, frozenset[str]]) -> Candidates:
        op, sources = key
        if op not in self._by_operator:
            self._by_operator[op] = [rule for rule in self._rules if not rule._root_ops or op in rule._root_ops]
        rules = [rule for rule in self._by_operator[op] if rule.could_match(op, sources)]
        found = self[key] = [rule for rule in rules if not rule.late], [rule for rule in rules if rule.late]
        return found


@functools.lru_cache(maxsize=16)
def index_for(rules: tuple[Rule, ...]) -> RuleIndex:
    """Every round and every later run of these rules shares one."""
    return RuleIndex(rules)
