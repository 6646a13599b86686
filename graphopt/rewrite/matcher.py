"""Finds every way in which a pattern matches at a node, by backtracking."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from graphopt.builder.settings import setting_slots
from graphopt.builder.skip import Skip
from graphopt.errors import UsageError
from graphopt.ir import Node, SparseTensor, Value
from graphopt.ir.attributes import normalized
from graphopt.ir.traits import Trait
from graphopt.rewrite.literals import acts_as_scalar, equals_literal, uniform_number
from graphopt.rewrite.match import Match
from graphopt.rewrite.pattern import (
    Among,
    Const,
    Either,
    Literal,
    Maybe,
    OpPattern,
    Output,
    Pattern,
    Shared,
    Var,
    Wrapper,
)
from graphopt.rewrite.view import setting

Trace: TypeAlias = Callable[[int, str], None]
"""A callback for each failed attempt: how much had matched, and what went wrong."""

Use: TypeAlias = tuple[Value | None, Node]
"""An input, and the node that reads it."""

CONSTANT = "constant"
"""The placeholder operator name for a value that is a constant."""

_ASSOCIATIVE = (frozenset({"Add"}), frozenset({"Mul"}))


class Matcher:
    """A pattern, analysed once."""

    def __init__(self, pattern: Pattern, *, regroup: bool, shared: bool) -> None:
        self.pattern = pattern
        self.shared = shared
        self.terms: dict[Pattern, list[Pattern]] = {}
        """For a sum or product that may be regrouped: its three or more terms."""
        if regroup:
            places = Counter(child for parent in dict.fromkeys(pattern.walk()) for child in parent.children)
            for part in dict.fromkeys(pattern.walk()):
                chain = isinstance(part, OpPattern) and part.infix and part.ops in _ASSOCIATIVE
                if chain and len(terms := _terms(part, places)) > 2:
                    self.terms[part] = terms
        self._options = dict(_roots(pattern, ()))
        """Each operator that the pattern can end in, with the alternatives that it is an option of."""
        self._viable: dict[tuple[str, frozenset[str]], list[OpPattern[Any]]] = {}

    @property
    def roots(self) -> list[OpPattern[Any]]:
        return list(self._options)

    def viable_roots(self, op: str, sources: frozenset[str]) -> list[OpPattern[Any]]:
        """A quick test on a root's operator and those that produce its inputs."""
        if (op, sources) not in self._viable:
            self._viable[op, sources] = [
                root
                for root in self._options
                if op in root.ops
                and (
                    (root in self.terms and op in sources)
                    or all((need := _sources(operand)) is None or need & sources for operand in root.children)
                )
            ]
        return self._viable[op, sources]

    def matches(self, root: Node, sources: frozenset[str] | None = None, trace: Trace | None = None) -> Iterator[Match]:
        """`sources` are those of the root, and only save time."""
        output = root.output
        for option in self._options if sources is None else self.viable_roots(root.op, sources):
            if root.op not in option.ops:
                continue
            bindings: dict[Pattern, Value] = dict.fromkeys((option, *self._options[option]), output)
            if not option.operands and not option.attributes:
                yield Match(root, (root,), bindings)
                continue
            search = _Search(self, root, trace, bindings)
            for _ in search.node(option, root, self.shared):
                if search.owns_its_nodes():
                    yield Match(root, tuple(dict.fromkeys([node for node, _ in search.nodes])), dict(bindings))


def sources_of(node: Node) -> frozenset[str]:
    """The operators that produce a node's inputs; CONSTANT for a constant, and "" for a graph's input."""
    found = []
    for value in node.inputs:
        if value is not None:
            producer = value.producer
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


class _Search:
    """The state of one attempt to match."""

    __slots__ = ("bindings", "matcher", "nodes", "root", "trace")

    def __init__(self, matcher: Matcher, root: Node, trace: Trace | None, bindings: dict[Pattern, Value]) -> None:
        self.matcher = matcher
        self.root = root
        self.trace = trace
        self.bindings = bindings
        self.nodes: list[tuple[Node, bool]] = []  # with whether each may have other users

    def miss(self, reason: Callable[[], str], *, narrowly: bool = False) -> None:
        if self.trace:
            self.trace(2 * (len(self.bindings) + len(self.nodes)) + narrowly, reason())

    def match(self, pattern: Pattern | None, value: Value | None, user: Node, shared: bool) -> Iterator[None]:
        """Yields once for each way to match, with the bindings in place, and undoes them afterwards."""
        if pattern is None or value is None:
            if value is None and (pattern is None or type(pattern) is Maybe):
                yield
            else:
                self.miss(lambda: f"{user} {'lacks an input' if value is None else 'has an input too many'}")
            return
        bound = self.bindings.get(pattern)
        if bound is not None:
            if bound is value or (isinstance(pattern, Literal) and self._leaf(pattern, value, user)):
                yield
            else:
                self.miss(lambda: f"expected {pattern} to be {bound.name!r} again at {user}, found {value.name!r}")
            return
        for _ in self._fresh(pattern, value, user, shared):
            self.bindings[pattern] = value
            yield
            del self.bindings[pattern]

    def _fresh(self, pattern: Pattern, value: Value, user: Node, shared: bool) -> Iterator[None] | tuple[None, ...]:
        if isinstance(pattern, OpPattern):
            node = value.producer
            if node is not None and node.op in pattern.ops and node.output is value:
                return self.node(pattern, node, shared)
            self.miss(lambda: f"expected {'|'.join(sorted(pattern.ops))} before {user}, found {_describe(value)}")
            return ()
        if isinstance(pattern, Either):
            return (_ for option in pattern.options for _ in self.match(option, value, user, shared))
        if isinstance(pattern, Wrapper):
            return self.match(pattern.inner, value, user, shared or type(pattern) is Shared)
        if isinstance(pattern, Output):
            node = value.producer
            if node is not None and node.outputs[pattern.index :][:1] == (value,):
                return self.match(pattern.node, node.output, user, shared)
            self.miss(lambda: f"expected {pattern} before {user}, found {_describe(value)}")
            return ()
        return (None,) if self._leaf(pattern, value, user) else ()

    def _leaf(self, pattern: Pattern, value: Value, user: Node) -> bool:
        if type(pattern) is Var:
            return True
        tensor = value.constant
        if tensor is not None and not isinstance(tensor, SparseTensor):
            if isinstance(pattern, Const) and not pattern.scalar:
                return True
            number = uniform_number(value)
            if number is not None and (
                not isinstance(pattern, Literal) or equals_literal(number, value.dtype, pattern)
            ):
                if acts_as_scalar(value, user):
                    return True
                self.miss(
                    lambda: f"the {pattern} at {user} has shape {list(tensor.shape)}, which may enlarge the result",
                    narrowly=True,
                )
                return False
        self.miss(lambda: f"expected {pattern} at {user}, found {_describe(value)}", narrowly=bool(value.initializer))
        return False

    def node(self, pattern: OpPattern[Any], node: Node, shared: bool) -> Iterator[None]:
        self.nodes.append((node, shared))
        if not pattern.attributes or self._has_settings(pattern, node):
            if terms := self.matcher.terms.get(pattern):
                yield from self._regrouped(terms, node, shared)
            elif not pattern.operands:
                yield
            elif type(pattern.operands[0]) is Among:
                for value in dict.fromkeys(node.operands):
                    yield from self.match(pattern.operands[0], value, node, shared)
            elif self._rest_is_free(node, len(pattern.operands)):
                uses = [(node.input(slot), node) for slot in range(len(pattern.operands))]
                yield from self._in_order(pattern.operands, uses, shared)
                if Trait.COMMUTATIVE in node.traits and len(node.inputs) == 2 and node.inputs[0] is not node.inputs[1]:
                    yield from self._in_order(pattern.operands, [(value, node) for value in node.inputs[::-1]], shared)
        self.nodes.pop()

    def _has_settings(self, pattern: OpPattern[Any], node: Node) -> bool:
        for name, wanted in pattern.attributes.items():
            try:
                found = setting(node, name)
            except Skip:
                found = "computed"
            if found != wanted and found != normalized(wanted, None):
                self.miss(lambda name=name, a=wanted, b=found: f"expected {name}={a} on {node}, found {b}")  # type: ignore[misc]
                return False
        return True

    def _rest_is_free(self, node: Node, given: int) -> bool:
        schema = node.schema
        for slot in range(given, len(node.inputs)):
            parameter = schema.input(slot) if schema else None
            if node.inputs[slot] is None or (parameter and not parameter.optional and not parameter.variadic):
                continue
            if schema is None or slot not in setting_slots(node.op, schema).values():
                self.miss(lambda: f"{node} has an input that the pattern does not mention")
                return False
        return True

    def _in_order(self, patterns: Sequence[Pattern | None], uses: Sequence[Use], shared: bool) -> Iterator[None]:
        for _ in self.match(patterns[0], *uses[0], shared):
            if len(patterns) == 1:
                yield
            else:
                yield from self._in_order(patterns[1:], uses[1:], shared)

    def _regrouped(self, terms: list[Pattern], node: Node, shared: bool) -> Iterator[None]:
        found = False
        for uses, inner in _groupings(node, len(terms)):
            found = True
            self.nodes += [(other, shared) for other in inner]
            yield from self._in_any_order(terms, uses, shared)
            del self.nodes[len(self.nodes) - len(inner) :]
        if not found:
            self.miss(lambda: f"expected {len(terms)} terms at {node}")

    def _in_any_order(self, terms: Sequence[Pattern], uses: list[Use], shared: bool) -> Iterator[None]:
        if not terms:
            yield
            return
        for index, use in enumerate(uses):
            for _ in self.match(terms[0], *use, shared):
                yield from self._in_any_order(terms[1:], uses[:index] + uses[index + 1 :], shared)

    def owns_its_nodes(self) -> bool:
        """Whether the inner nodes go away with the root. If one stayed, its work would be done twice."""
        matched = {node for node, _ in self.nodes}
        for node, shared in self.nodes[1:]:
            if shared:
                continue
            if node.graph is not self.root.graph:
                self.miss(lambda node=node: f"{node} is in an enclosing graph")  # type: ignore[misc]
                return False
            for value in node.outputs:
                if not all(user in matched for user in value.users):
                    role = "an output" if value.is_output else "used elsewhere"
                    self.miss(lambda value=value, role=role: f"{value.name!r} is also {role}")  # type: ignore[misc]
                    return False
        return True


def _groupings(node: Node, count: int) -> Iterator[tuple[list[Use], list[Node]]]:
    """The ways to read a tree of one operator as exactly `count` terms, with the inner nodes that each takes in."""
    left, right = node.operands
    for size in range(1, count):
        for (a, inner_a), (b, inner_b) in itertools.product(
            _split(left, node, size), _split(right, node, count - size)
        ):
            yield a + b, inner_a + inner_b


def _split(value: Value, user: Node, count: int) -> Iterator[tuple[list[Use], list[Node]]]:
    if count == 1:
        yield [(value, user)], []
    elif (node := value.producer) is not None and node.op == user.op:
        for uses, inner in _groupings(node, count):
            yield uses, [node, *inner]


def _describe(value: Value) -> str:
    if value.constant is not None:
        number = uniform_number(value)
        return f"the constant {value.name!r}" if number is None else f"{number:g}"
    if value.producer is not None:
        return str(value.producer)
    return f"the {'overridable initializer' if value.initializer else 'input'} {value.name!r}"
