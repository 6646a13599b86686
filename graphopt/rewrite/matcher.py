"""Finds the options of a pattern that could match at a node, and searches them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from graphopt.errors import UsageError
from graphopt.ir import Node, Value
from graphopt.rewrite.backtracking import Compiler, MatchState, NodeStep, Trace
from graphopt.rewrite.match import Match
from graphopt.rewrite.pattern import Const, Either, Literal, Maybe, OpPattern, Pattern, Var

CONSTANT = "constant"
"""The placeholder operator name for a value that is a constant."""

_ASSOCIATIVE = (frozenset({"Add"}), frozenset({"Mul"}))
_T = TypeVar("_T")


class Matcher:
    """A pattern, analysed once. Each of its options is compiled when it is first tried."""

    def __init__(self, pattern: Pattern, *, regroup: bool, shared: bool) -> None:
        self.pattern = pattern
        self._regroup = regroup
        self._shared = shared
        self._options = dict(_roots(pattern, ()))
        """Each operator that the pattern can end in, with the alternatives that it is an option of."""
        self.ops = frozenset(op for root in self._options for op in root.ops)
        self._viable: dict[tuple[str, frozenset[str]], list[OpPattern[Any]]] = {}
        self._compiled: dict[Pattern, NodeStep] = {}

    @property
    def roots(self) -> list[OpPattern[Any]]:
        return list(self._options)

    @functools.cached_property
    def _terms(self) -> dict[Pattern, list[Pattern]]:
        """For each sum or product that may be regrouped: its three or more terms."""
        found: dict[Pattern, list[Pattern]] = {}
        parts = dict.fromkeys(self.pattern.walk() if self._regroup else ())
        places = Counter(child for parent in parts for child in parent.children)
        for part in parts:
            chain = isinstance(part, OpPattern) and part.infix and part.ops in _ASSOCIATIVE
            if chain and len(terms := _terms(part, places)) > 2:
                found[part] = terms
        return found

    def viable_roots(self, op: str, sources: frozenset[str]) -> list[OpPattern[Any]]:
        """A quick test on a root's operator and those that produce its inputs."""
        viable = self._viable.get((op, sources))
        if viable is None:
            viable = self._viable[op, sources] = [
                root
                for root in self._options
                if op in root.ops
                and (
                    (op in sources and root in self._terms)
                    or all((need := _sources(operand)) is None or need & sources for operand in root.children)
                )
            ]
        return viable

    def first(
        self,
        root: Node,
        accept: Callable[[Match], _T | None],
        sources: frozenset[str] | None = None,
        trace: Trace | None = None,
    ) -> _T | None:
        """Give `accept` each way to match, until it returns something. The root's `sources` only save time."""
        output = root._outputs[0]
        for option in self._options if sources is None else self.viable_roots(root.op, sources):
            if root.op not in option.ops:
                continue
            bindings: dict[Pattern, Value] = {option: output}
            for alternatives in self._options[option]:
                bindings[alternatives] = output
            result: _T | None
            if not option.operands and not option.attributes:
                result = accept(Match(root, (root,), bindings))
            else:
                step = self._compiled.get(option) or self._compile(option)
                result = step(MatchState(root, bindings, accept, trace), root)
            if result is not None:
                return result
        return None

    def _compile(self, option: OpPattern[Any]) -> NodeStep:
        step = self._compiled[option] = Compiler(self._terms).node(option, self._shared, MatchState.finish)
        return step


def sources_of(node: Node) -> frozenset[str]:
    """The operators that produce a node's inputs; CONSTANT for a constant, and "" for a graph's input."""
    found = []
    for value in node._inputs:
        if value is not None:
            producer = value._producer
            if producer is not None and producer.op != "Constant":
                found.append(producer.op)
            else:
                found.append("" if value.constant is None else CONSTANT)
    return frozenset(found)


def _terms(pattern: Pattern, places: Counter[Pattern]) -> list[Pattern]:
    assert isinstance(pattern, OpPattern)
    terms = []
    for child in pattern.children:
        inner = isinstance(child, OpPattern) and child.infix and child.ops == pattern.ops and places[child] == 1
        terms += _terms(child, places) if inner else [child]
    return terms


def _roots(pattern: Pattern, within: tuple[Pattern, ...]) -> Iterator[tuple[OpPattern[Any], tuple[Pattern, ...]]]:
    if isinstance(pattern, OpPattern):
        yield pattern, within
    elif isinstance(pattern, Either):
        for option in pattern.options:
            yield from _roots(option, (*within, pattern))
    else:
        raise UsageError(f"a rule's pattern must end in an operator, not in {pattern}")


def _sources(pattern: Pattern) -> frozenset[str] | None:
    """The operators that can produce a match; None for any."""
    if isinstance(pattern, OpPattern):
        return pattern.ops
    if isinstance(pattern, Const | Literal):
        return frozenset({CONSTANT})
    if isinstance(pattern, Var | Maybe):
        return None
    options = [_sources(child) for child in pattern.children]
    return None if None in options else frozenset(op for option in options for op in option or ())
