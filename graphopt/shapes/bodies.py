"""Inference through If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphopt.ir import Dim, DType, Graph, Node, SequenceType, TensorType, Type, Value, without_shape
from graphopt.ir.axes import normalize_axis
from graphopt.ir.dims import lower_bound, maximum, symbols_of
from graphopt.ir.dims.expr import Atom
from graphopt.ir.scopes import encloses, is_foreign_body
from graphopt.ir.value import WITH_CONTENTS
from graphopt.shapes.constraints import Permit
from graphopt.shapes.context import ShapeContext, Sizes, Unknown
from graphopt.shapes.recording import (
    VARIES,
    either,
    element_count,
    forget_sizes,
    keep_sizes,
    record_contents,
    record_type,
)

Fact: TypeAlias = tuple[Type | None, Sizes | None]
"""The type and the contents of an output."""

_MAX_GUESSES = 4
_MAX_GUESSING_DEPTH = 3


class Bodies:
    """A symbol made inside a body has one value for each run of that body, so it never reaches the outside."""

    def __init__(self, context: ShapeContext, walk: Callable[[Graph], None]) -> None:
        self._context = context
        self._walk = walk
        self._permits: dict[Graph, Permit] = {}
        self._depth = 0

    def infer(self, node: Node) -> list[Fact]:
        """The facts of the outputs. While revising, bodies that have their facts are not walked again."""
        context = self._context
        if context.revising and all(value.type is None for body in node.bodies for value in body.outputs):
            context.revising = False
        if node.op == "If":
            return self._if(node)
        context.permit = None
        infer = {"Loop": self._loop, "Scan": self._scan, "SequenceMap": self._sequence_map}[node.op]
        return [(found, None) for found in infer(node, node.bodies[0])]

    def infer_without_facts(self, node: Node) -> None:
        """Infer the bodies of a node about which nothing is known.

        An operator from outside the standard runs its body as a model, so the declared sizes of its inputs hold.
        """
        permit, self._context.permit = self._context.permit, None
        for body in node.bodies:
            declared = [value.declared if is_foreign_body(body) else None for value in body.inputs]
            self._enter(body, [forget_sizes(found, keep_numbers=True) for found in declared])
        self._context.permit = permit

    def _enter(self, body: Graph, types: Sequence[Type | None]) -> None:
        context = self._context
        if context.revising:
            return
        for value, found in zip(body.inputs, types, strict=True):
            record_type(context, value, found or without_shape(value.declared))
            value.contents = None
            if value.dtype in WITH_CONTENTS and (count := element_count(value.shape)) is not None:
                is_counter = value is body.inputs[0] and body.owner is not None and body.owner.op == "Loop"
                record_contents(context, value, [context.symbol(value, "trip")] if is_counter else None, count)
        self._walk(body)

    def _if(self, node: Node) -> list[Fact]:
        context, permit = self._context, self._context.permit
        branches = [node.attributes["else_branch"], node.attributes["then_branch"]]
        condition = node.operands[0].ints
        taken = branches[bool(condition[0])] if condition else None
        for branch in branches:
            context.permit = permit if branch is taken or permit is None else self._permit(branch)
            self._enter(branch, ())
        if taken is not None:
            return [(value.type, value.contents) for value in taken.outputs]
        facts: list[Fact] = []
        for a, b in zip(branches[0].outputs, branches[1].outputs, strict=True):
            items = None
            if a.contents is not None and b.contents is not None and a.shape == b.shape:
                items = [x if x == y else None for x, y in zip(a.contents, b.contents, strict=True)]
            facts.append((either(a.type, b.type), items))
        return facts

    def _permit(self, branch: Graph) -> Permit:
        """A branch's constraints hold only when it is taken, so they may mention only the symbols that it created."""

        def is_local(atom: Atom) -> bool:
            return any(encloses(branch, self._context.home(symbol)) for symbol in atom.symbols)

        return self._permits.setdefault(branch, is_local)

    def _exported(self, found: Type | None, body: Graph) -> Type | None:
        """A type as it is seen from outside a body."""
        return keep_sizes(found, lambda dim: self._is_outer(dim, body))

    def _is_outer(self, dim: Dim, body: Graph) -> bool:
        homes = [self._context.home(symbol) for symbol in symbols_of([dim])]
        return all(home is not None and encloses(home, body.parent) for home in homes)

    def _carry(
        self, body: Graph, before: list[Type | None], states: list[Type | None], after: list[Type | None]
    ) -> list[Type | None]:
        """Infer loop-carried types by fixpoint: assume that they stay the same, and widen until the body agrees."""
        guesses = 0 if self._depth >= _MAX_GUESSING_DEPTH else _MAX_GUESSES
        self._depth += 1
        try:
            for attempt in range(guesses + 1):
                if attempt == guesses:
                    states = [without_shape(state) for state in states]
                self._enter(body, [*before, *states, *after])
                results = [self._exported(value.type, body) for value in body.outputs[: len(states)]]
                widened = [either(state, result) for state, result in zip(states, results, strict=True)]
                if widened == states or self._context.revising:
                    return widened
                states = widened
            return [without_shape(state) for state in states]
        finally:
            self._depth -= 1

    def _loop(self, node: Node, body: Graph) -> list[Type | None]:
        # onnxruntime gives the counter and the condition the rank that the body declares, and the standard does not.
        counter, flag = (
            TensorType(dtype, None if isinstance(value.declared, TensorType) and value.declared.shape else ())
            for dtype, value in zip((DType.INT64, DType.BOOL), body.inputs, strict=False)
        )
        condition = node.input(1)
        states = [
            either(flag, condition.type) if condition else flag,
            *[value.type if value else None for value in node.inputs[2:]],
        ]
        states = self._carry(body, [counter], states, [])
        scanned = body.outputs[len(states) :]
        trips = _trip_count(node, body)
        if trips is None and scanned and len(node.outputs) >= len(states):
            trips = self._trips_symbol(node, node.outputs[len(states) - 1])
        return [*states[1:], *(self._stacked(value, body, 0, VARIES if trips is None else trips) for value in scanned)]

    def _trips_symbol(self, node: Node, first: Value) -> Dim:
        if self._context.revising and first.shape:
            return first.shape[0]
        starts = all(
            value is None or (value.contents and lower_bound(value.contents[0]) > 0) for value in node.inputs[:2]
        )
        return self._context.symbol(first, ("trips", starts), lower=int(starts))

    def _scan(self, node: Node, body: Graph) -> list[Type | None]:
        if node.opset < 9:
            raise Unknown
        count = node.attributes["num_scan_inputs"]
        length: Dim = VARIES
        slices: list[Type | None] = []
        for value, axis in zip(node.operands[-count:], node.get("scan_input_axes") or [0] * count, strict=True):
            if (shape := value.shape) is None:
                slices.append(value.type)
            else:
                axis = normalize_axis(axis, len(shape))
                length = shape[axis] if length is VARIES else self._context.same(length, shape[axis])
                slices.append(TensorType(value.dtype, shape[:axis] + shape[axis + 1 :]))
        states = self._carry(body, [], [value.type for value in node.operands[:-count]], slices)
        scanned = body.outputs[len(states) :]
        axes = node.get("scan_output_axes") or [0] * len(scanned)
        return [*states, *(self._stacked(value, body, axis, length) for value, axis in zip(scanned, axes, strict=True))]

    def _stacked(self, value: Value, body: Graph, axis: int, length: Dim) -> Type | None:
        step = self._exported(value.type, body)
        if not isinstance(step, TensorType) or step.shape is None:
            return step
        shape = step.shape
        if lower_bound(length) < 1:  # with no step to measure, a runtime has only the static sizes
            shape = tuple(dim if isinstance(dim, int) else VARIES for dim in shape)
        axis = normalize_axis(axis, len(shape) + 1)
        return TensorType(step.dtype, (*shape[:axis], length, *shape[axis:]))

    def _sequence_map(self, node: Node, body: Graph) -> list[Type | None]:
        types = [value.type for value in node.operands]
        self._enter(body, [found.element if isinstance(found, SequenceType) else found for found in types])
        return [SequenceType(self._exported(value.type, body)) for value in body.outputs]


def _trip_count(node: Node, body: Graph) -> Dim | None:
    """The trip count of a Loop that cannot stop early."""
    limit, condition, going_on = node.input(0), node.input(1), body.outputs[0]
    if limit is None or not limit.contents or (condition is not None and condition.ints != (1,)):
        return None
    if going_on.ints == (1,) or (going_on.contents is not None and going_on.contents == body.inputs[1].contents):
        return maximum(limit.contents[0], 0)
    return None
