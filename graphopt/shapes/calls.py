"""Inference through calls of local functions, and through expansions. Facts differ from one call to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from graphopt.builder.expansion import build_expansion
from graphopt.builder.skip import Skip
from graphopt.errors import GraphError
from graphopt.ir import Dim, Function, Graph, Node, TensorType
from graphopt.ir.attributes import attribute_key
from graphopt.ir.clone import splice
from graphopt.ir.dims import symbols_of
from graphopt.ir.types import Type
from graphopt.ir.value import MAX_CONTENTS, Value
from graphopt.shapes.bodies import Fact
from graphopt.shapes.context import ShapeContext
from graphopt.shapes.recording import innermost, keep_sizes

_MAX_DEPTH = 24
_MAX_NODES = 200_000
"""Nested calls can stand for exponentially many nodes. Past this many, the results of new calls stay unknown."""


class Calls:
    def __init__(self, context: ShapeContext, visit: Callable[[Node], None]) -> None:
        self._context = context
        self._visit = visit
        self._results: dict[Hashable, list[Fact]] = {}
        self._depth = 0
        self._budget = _MAX_NODES

    def infer(self, node: Node, function: Function) -> list[Fact]:
        if node.bodies:
            return []
        attributes = {**function.attributes, **node.attributes}
        key = function.key, *_arguments(node, attributes)
        if key not in self._results:
            if self._depth >= _MAX_DEPTH or self._budget < len(function.body):
                return []
            self._budget -= len(function.body)
            try:
                self._results[key] = self._infer_copy(node, function.body, attributes)
            except GraphError:
                self._results[key] = []
        return self._results[key]

    def infer_expansion(self, node: Node) -> list[Fact]:
        key = node.op, *_arguments(node, node.attributes), tuple(value.is_wanted for value in node.outputs)
        if key not in self._results:
            if self._depth >= _MAX_DEPTH:
                return []
            try:
                with self._inside_call():
                    expansion = build_expansion(node, self._visit)
                self._results[key] = self._exported(expansion.graph, expansion.outputs)
            except Skip:
                self._results[key] = []
        return self._results[key]

    def _infer_copy(self, node: Node, body: Graph, attributes: dict[str, Any]) -> list[Fact]:
        copy = node.graph.sibling(body.opsets)
        copies: dict[Value, Any] = {}
        for slot, parameter in enumerate(body.inputs):
            argument = node.input(slot)
            if argument is None:
                copies[parameter] = None
            elif (tensor := argument.constant) is not None:
                copies[parameter] = copy.add_initializer(tensor)
            else:
                copies[parameter] = stand_in = copy.add_input("", None)
                stand_in.type, stand_in.contents = argument.type, argument.contents
        splice(body, copy, None, copies, attributes)
        with self._inside_call():
            for inner in copy.nodes:
                self._visit(inner)
        return self._exported(copy, [copies[output] for output in body.outputs])

    @contextlib.contextmanager
    def _inside_call(self) -> Iterator[None]:
        context = self._context
        saved = context.permit, context.revising
        context.permit, context.revising = None, False
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            context.permit, context.revising = saved

    def _exported(self, copy: Graph, outputs: Sequence[Value | None]) -> list[Fact]:
        """The facts of the outputs, without the symbols that mean something only inside."""
        context = self._context
        given = set(symbols_of(dim for value in copy.inputs for dim in (*_dims(value.type), *(value.contents or ()))))
        given.update(symbols_of(context.constraints.resolve(symbol) for symbol in list(given)))

        def is_given(dim: Dim) -> bool:
            return given.issuperset(symbols_of([dim]))

        def exported(value: Value | None) -> Fact:
            if value is None:
                return None, None
            items = value.contents and [item if is_given(item) else None for item in value.contents]
            return keep_sizes(value.type, is_given), items

        return list(map(exported, outputs))


def _arguments(node: Node, attributes: Mapping[str, Any]) -> tuple[Hashable, Hashable]:
    inputs = tuple(value and (value.type, value.contents, _small_constant(value)) for value in node.inputs)
    return tuple((name, attribute_key(value)) for name, value in attributes.items()), inputs


def _small_constant(value: Value) -> Hashable:
    tensor = value.constant
    return attribute_key(tensor) if tensor is not None and tensor.size <= MAX_CONTENTS else tensor


def _dims(found: Type | None) -> tuple[Dim, ...]:
    inner = innermost(found)
    return (inner.shape or ()) if isinstance(inner, TensorType) else ()
