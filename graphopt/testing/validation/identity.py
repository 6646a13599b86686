"""The cheapest proof: both sides apply the same operators to the same operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from graphopt.ir import Graph, Tensor, Value
from graphopt.ir.attributes import attribute_key
from graphopt.ir.schema import find_schema
from graphopt.ir.traits import Trait, is_pure
from graphopt.testing.validation.history import GraphChange, ModelSnapshot, NodeSnapshot, Operand, version


def is_identical(change: GraphChange, old: Operand, new: Operand, is_settled: Callable[[Value, Value], bool]) -> bool:
    """Whether the two are one term, but for Identity nodes, constant conditions and the order of `a + b`.

    `is_settled` says which old and new values are known to be equal.
    """
    pending: list[tuple[Operand | None, Operand | None]] = [(old, new)]
    seen = set(pending)
    parameters: dict[Value, Value] = {}
    while pending:
        a, b = pending.pop()
        if isinstance(a, Value) and isinstance(b, Value) and (parameters.get(a) is b or is_settled(a, b)):
            continue
        first, second = change.before.record_for(a), change.after.record_for(b)
        pairs: list[tuple[Operand | None, Operand | None]]
        if a is None or b is None:
            if a is not b:
                return False
            continue
        if first and (source := _source(first, a)):
            pairs = [(source, b)]
        elif second and (source := _source(second, b)):
            pairs = [(a, source)]
        elif isinstance(a, Tensor) and isinstance(b, Tensor) and a.equals(b):
            continue
        elif first and second and _apply_alike(change, first, second) and _slot(first, a) == _slot(second, b):
            pairs = _operand_pairs(first, second, parameters)
        else:
            return False
        pending += [pair for pair in pairs if pair not in seen]
        seen.update(pairs)
    return True


def _slot(record: NodeSnapshot, output: Operand) -> int:
    return record.outputs.index(output)


def _source(record: NodeSnapshot, output: Operand) -> Operand | None:
    """The input that a node passes through unchanged."""
    first = record.inputs[0] if record.inputs else None
    if record.node.op == "Identity":
        return first
    if record.node.op == "If" and isinstance(first, Tensor) and first.size == 1:
        branch = record.attributes["then_branch" if first.numpy().item() else "else_branch"]
        return record.bodies[branch].outputs[_slot(record, output)]
    return None


def _apply_alike(change: GraphChange, first: NodeSnapshot, second: NodeSnapshot) -> bool:
    a, b = first.node, second.node
    if a is b:
        if a in change.reinterpreted:
            return False
    elif (a.op, a.overload) != (b.op, b.overload) or not (is_pure(a) and is_pure(b)):
        return False
    if b is a or b not in change.before.records:
        # Work that has left a body may now run, and fail, where it did not before.
        left = set(change.before.owners(first)).difference(change.after.owners(second))
        if any(owner.alive for owner in left):
            return False
    return (
        version(a, change.before) == version(b, change.after)
        and (len(first.inputs), len(first.outputs)) == (len(second.inputs), len(second.outputs))
        and _settings(first, change.before) == _settings(second, change.after)
    )


def _settings(record: NodeSnapshot, state: ModelSnapshot) -> dict[str, Hashable]:
    def key(content: Any) -> Hashable:
        return tuple(map(len, record.bodies[content])) if isinstance(content, Graph) else attribute_key(content)

    schema = find_schema(record.node.op, state.opsets.get(record.node.domain, 0))
    return {
        name: key(content) for name, content in {**(schema.defaults if schema else {}), **record.attributes}.items()
    }


def _operand_pairs(
    first: NodeSnapshot, second: NodeSnapshot, parameters: dict[Value, Value]
) -> list[tuple[Operand | None, Operand | None]]:
    swapped = Trait.COMMUTATIVE in first.node.traits and any(
        a is b for a, b in zip(first.inputs, second.inputs[::-1], strict=True)
    )
    pairs = list(zip(first.inputs, second.inputs[::-1] if swapped else second.inputs, strict=True))
    for name, content in first.attributes.items():
        if isinstance(content, Graph):
            old, new = first.bodies[content], second.bodies[second.attributes[name]]
            parameters.update(zip(old.inputs, new.inputs, strict=True))
            pairs += zip(old.outputs, new.outputs, strict=True)
    return pairs
