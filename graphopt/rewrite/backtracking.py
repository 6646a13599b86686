"""Compiles a pattern into a chain of closures that match it by backtracking.

Each step checks one part of the pattern, and calls the step for the rest, `then`, once for each way that it matches.
It returns the result of the first accepted match. If there is none, it takes its bindings back and returns None.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from graphopt.builder.settings import setting_slots
from graphopt.builder.skip import Skip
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

Step: TypeAlias = Callable[["MatchState"], Any]
NodeStep: TypeAlias = Callable[["MatchState", Node], Any]
_ValueStep: TypeAlias = Callable[["MatchState", Value, Node], Any]

_Operands: TypeAlias = tuple[Node, Sequence[Value | None]]
"""A node, and inputs of it in the order in which they are being tried."""


class MatchState:
    """The state of one attempt to match."""

    __slots__ = ("accept", "bindings", "nodes", "registers", "root", "trace")

    def __init__(
        self, root: Node, bindings: dict[Pattern, Value], accept: Callable[[Match], Any], trace: Trace | None
    ) -> None:
        self.root = root
        self.bindings = bindings
        self.accept = accept
        self.trace = trace
        self.nodes: list[tuple[Node, bool]] = []  # with whether each may have other users
        self.registers: dict[int, _Operands] = {}
        """Where the step for a node leaves its inputs for the steps of its operands."""

    def miss(self, reason: str, *, narrowly: bool = False) -> Any:
        """Gives None, for a step to return. Ask for `trace` first: wording a reason costs more than matching."""
        if self.trace:
            self.trace(2 * (len(self.bindings) + len(self.nodes)) + narrowly, reason)

    def finish(self) -> Any:
        """The last step. The inner nodes must go away with the root: if one stayed, its work would be done twice."""
        root, matched = self.root, dict(self.nodes)
        for node, shared in self.nodes:
            if shared or node is root:
                continue
            if node._graph is not root._graph:
                return self.trace and self.miss(f"{node} is in an enclosing graph")
            for value in node._outputs:
                if not value._users.keys() <= matched.keys():
                    role = "an output" if value.is_output else "used elsewhere"
                    return self.trace and self.miss(f"{value.name!r} is also {role}")
        return self.accept(Match(root, tuple(matched), self.bindings.copy()))


class Compiler:
    """`terms` has the sums and products that may be regrouped, each with its terms."""

    def __init__(self, terms: Mapping[Pattern, Sequence[Pattern]]) -> None:
        self._terms = terms
        self._registers = itertools.count()

    def node(self, pattern: OpPattern[Any], shared: bool, then: Step) -> NodeStep:
        """The step for a node that has one of the pattern's operators."""
        inputs = self._inputs(pattern, shared, then)
        settings = [(name, wanted, normalized(wanted, None)) for name, wanted in pattern.attributes.items()]

        def step(search: MatchState, node: Node) -> Any:
            search.nodes.append((node, shared))
            result = inputs(search, node) if not settings or _has_settings(search, node, settings) else None
            search.nodes.pop()
            return result

        return step

    def _inputs(self, pattern: OpPattern[Any], shared: bool, then: Step) -> NodeStep:
        if terms := self._terms.get(pattern):
            return self._in_any_grouping(terms, shared, then)
        if not pattern.operands:
            return lambda search, node: then(search)
        if type(pattern.operands[0]) is Among:
            return self._in_any_slot(pattern.operands[0], shared, then)
        return self._in_order(pattern.operands, shared, then)

    def _in_order(self, operands: Sequence[Pattern | None], shared: bool, then: Step) -> NodeStep:
        register, count = next(self._registers), len(operands)
        for slot in reversed(range(count)):
            then = self._operand(operands[slot], register, slot, shared, then)

        def step(search: MatchState, node: Node) -> Any:
            inputs = node._inputs
            if len(inputs) > count and not _rest_is_free(node, count):
                return search.trace and search.miss(f"{node} has an input that the pattern does not mention")
            search.registers[register] = node, inputs
            result = then(search)
            if result is None and len(inputs) == 2 and inputs[0] is not inputs[1] and Trait.COMMUTATIVE in node.traits:
                search.registers[register] = node, inputs[::-1]
                return then(search)
            return result

        return step

    def _in_any_slot(self, pattern: Pattern, shared: bool, then: Step) -> NodeStep:
        register = next(self._registers)
        operand = self._operand(pattern, register, 0, shared, then)

        def step(search: MatchState, node: Node) -> Any:
            for value in dict.fromkeys(node.operands):
                search.registers[register] = node, (value,)
                if (result := operand(search)) is not None:
                    return result
            return None

        return step

    def _in_any_grouping(self, terms: Sequence[Pattern], shared: bool, then: Step) -> NodeStep:
        """Each term has a register, which at first holds one term of the graph. See `_any_of`."""
        registers = [next(self._registers) for _ in terms]
        for index in reversed(range(len(terms))):
            then = _any_of(registers[index:], self._operand(terms[index], registers[index], 0, shared, then))

        def step(search: MatchState, node: Node) -> Any:
            depth, grouped = len(search.nodes), False
            for uses, inner in _groupings(node, len(terms)):
                grouped = True
                search.nodes += [(other, shared) for other in inner]
                search.registers.update(zip(registers, uses, strict=True))
                if (result := then(search)) is not None:
                    return result
                del search.nodes[depth:]
            return None if grouped else search.trace and search.miss(f"expected {len(terms)} terms at {node}")

        return step

    def _operand(self, pattern: Pattern | None, register: int, slot: int, shared: bool, then: Step) -> Step:
        """The step for one input. Most attempts end early, so what lies below it is compiled on first use."""
        is_optional, is_variable = pattern is None or type(pattern) is Maybe, type(pattern) is Var
        unbound: _ValueStep | None = None

        def step(search: MatchState) -> Any:
            nonlocal unbound
            user, inputs = search.registers[register]
            value = inputs[slot] if slot < len(inputs) else None
            if value is None:
                return then(search) if is_optional else search.trace and search.miss(f"{user} lacks an input")
            if pattern is None:
                return search.trace and search.miss(f"{user} has an input too many")
            bindings = search.bindings
            if (bound := bindings.get(pattern)) is not None:
                if bound is value or (isinstance(pattern, Literal) and _is_constant(search, pattern, value, user)):
                    return then(search)
                return search.trace and search.miss(
                    f"expected {pattern} to be {bound.name!r} again at {user}, found {value.name!r}"
                )
            bindings[pattern] = value
            if is_variable:
                result = then(search)
            else:
                unbound = unbound or self._value(pattern, register, slot, shared, then)
                result = unbound(search, value, user)
            del bindings[pattern]
            return result

        return step

    def _value(self, pattern: Pattern, register: int, slot: int, shared: bool, then: Step) -> _ValueStep:
        if isinstance(pattern, OpPattern):
            return _produced_by(pattern, self.node(pattern, shared, then))
        if isinstance(pattern, Output):
            register = next(self._registers)
            return _output_of(pattern, register, self._operand(pattern.node, register, 0, shared, then))
        if isinstance(pattern, Either | Wrapper):
            shared = shared or type(pattern) is Shared
            return _first_of([self._operand(child, register, slot, shared, then) for child in pattern.children])
        return lambda search, value, user: then(search) if _is_constant(search, pattern, value, user) else None


def _produced_by(pattern: OpPattern[Any], then: NodeStep) -> _ValueStep:
    ops = pattern.ops

    def step(search: MatchState, value: Value, user: Node) -> Any:
        node = value._producer
        if node is not None and node.op in ops and node._outputs[0] is value:
            return then(search, node)
        return search.trace and search.miss(f"expected {'|'.join(sorted(ops))} before {user}, found {_describe(value)}")

    return step


def _output_of(pattern: Output, register: int, then: Step) -> _ValueStep:
    def step(search: MatchState, value: Value, user: Node) -> Any:
        node = value.producer
        if node is not None and node.outputs[pattern.index :][:1] == (value,):
            search.registers[register] = user, (node.output,)
            return then(search)
        return search.trace and search.miss(f"expected {pattern} before {user}, found {_describe(value)}")

    return step


def _first_of(options: Sequence[Step]) -> _ValueStep:
    def step(search: MatchState, value: Value, user: Node) -> Any:
        for option in options:
            if (result := option(search)) is not None:
                return result
        return None

    return step


def _any_of(registers: Sequence[int], then: Step) -> Step:
    """Brings the content of each register to the first one in turn. The others keep their order, and are restored."""

    def step(search: MatchState) -> Any:
        held = search.registers
        contents = [held[register] for register in registers]
        for register in registers:
            held[registers[0]], held[register] = held[register], held[registers[0]]
            if (result := then(search)) is not None:
                return result
        held.update(zip(registers, contents, strict=True))
        return None

    return step


def _is_constant(search: MatchState, pattern: Pattern, value: Value, user: Node) -> bool:
    """For a `Const` or a `Literal`."""
    tensor = value.constant
    if tensor is not None and not isinstance(tensor, SparseTensor):
        if isinstance(pattern, Const) and not pattern.scalar:
            return True
        number = uniform_number(value)
        if number is not None and (not isinstance(pattern, Literal) or equals_literal(number, value.dtype, pattern)):
            if acts_as_scalar(value, user):
                return True
            if search.trace:
                reason = f"the {pattern} at {user} has shape {list(tensor.shape)}, which may enlarge the result"
                search.miss(reason, narrowly=True)
            return False
    if search.trace:
        search.miss(f"expected {pattern} at {user}, found {_describe(value)}", narrowly=bool(value.initializer))
    return False


def _has_settings(search: MatchState, node: Node, settings: Sequence[tuple[str, Any, Any]]) -> bool:
    for name, wanted, as_saved in settings:
        try:
            found = setting(node, name)
        except Skip:
            found = "computed"
        if found != wanted and found != as_saved:
            if search.trace:
                search.miss(f"expected {name}={wanted} on {node}, found {found}")
            return False
    return True


def _rest_is_free(node: Node, given: int) -> bool:
    """Whether the inputs that a pattern leaves out are absent, required anyway, or settings."""
    schema = node.schema
    for slot, value in enumerate(node.inputs[given:], given):
        parameter = schema.input(slot) if schema else None
        if value is None or (parameter and not parameter.optional and not parameter.variadic):
            continue
        if schema is None or slot not in setting_slots(node.op, schema).values():
            return False
    return True


def _groupings(node: Node, count: int) -> Iterator[tuple[list[_Operands], list[Node]]]:
    """The ways to read a tree of one operator as exactly `count` terms, with the inner nodes that each takes in."""
    left, right = node.operands
    for size in range(1, count):
        for (a, inner_a), (b, inner_b) in itertools.product(
            _split(left, node, size), _split(right, node, count - size)
        ):
            yield a + b, inner_a + inner_b


def _split(value: Value, user: Node, count: int) -> Iterator[tuple[list[_Operands], list[Node]]]:
    if count == 1:
        yield [(user, (value,))], []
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
