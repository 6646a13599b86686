"""The layers of a model are alike. A node like one that is already planned, on operands alike, copies its commands."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from graphopt.ir import Node
from graphopt.runtime.cpu.history import Outcome
from graphopt.runtime.cpu.ops.groups import Link
from graphopt.runtime.cpu.program import Command
from graphopt.runtime.cpu.view import Buffer, View

_PLAIN = (int, float, str)


def kind_of(node: Node) -> str | None:
    """All that a planner may know of a node but its operands. None if there is more to it than can be compared."""
    parts: list[Any] = [node.op, node.opset, [bool(value.users) or not value.omitted for value in node.outputs]]
    for name, content in node.attributes.items():
        items = content if isinstance(content, tuple | list) else [content]
        if items and isinstance(items[0], Link):
            items = [(kind_of(link.node), link.reads) for link in items]
            if not all(kind for kind, _ in items):
                return None
        elif not all(isinstance(item, _PLAIN) for item in items):
            return None
        parts += name, items
    return repr(parts)


def situation(kind: str, operands: Sequence[View | None]) -> Hashable | None:
    """What decides a plan. None where an operand is a product's result, since a plan may then change that product."""
    key: list[Any] = [kind]
    numbers: dict[Buffer, int] = {}
    for view in operands:
        if view is None or (buffer := view.buffer).data is not None:
            key.append(view)
        elif buffer.producer is not None and not buffer.shared:
            return None
        else:
            key += view.shape, view.strides, view.offset, view.dtype, numbers.setdefault(buffer, len(numbers))
    return tuple(key)


def can_be_copied(outcome: Outcome) -> bool:
    return outcome.is_repeatable and not outcome.cancelled and not any(buffer.producer for buffer in outcome.buffers)


def follow(precedent: Outcome, outcome: Outcome, node: Node) -> tuple[list[Command], list[View | None]]:
    """The precedent's commands and results, on the operands and the temporaries of another outcome."""
    pairs = zip(precedent.operands, outcome.operands, strict=True)
    buffers = {old.buffer: new.buffer for old, new in pairs if old is not None and new is not None}
    for buffer in precedent.buffers:
        buffers[buffer] = outcome.temporary(buffer.nbytes)
    results = [
        view
        if view is None or view.buffer.data is not None
        else View(buffers[view.buffer], view.dtype, view.shape, view.strides, view.offset)
        for view in precedent.results
    ]
    return [command.on(buffers, node) for command in precedent.commands], results
