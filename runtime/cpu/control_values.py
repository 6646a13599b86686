"""Finds the values whose contents decide shapes or control flow."""

from __future__ import annotations

from collections.abc import Iterable

from graphopt.ir import Node, Value
from graphopt.ir.traits import Trait
from graphopt.runtime.registry import find_kernel

_CONDITIONS = {"If": (0,), "Loop": (0, 1)}


def find_control_values(nodes: Iterable[Node]) -> set[Value]:
    """The integers that a kernel reads in Python, and those that they are computed from, at any depth.

    This is only a hint. One that is missed costs an extra segment, and one too many a few entries in the table.
    """
    pending: list[Value | None] = []
    for outer in nodes:
        for node in (outer, *(inner for body in outer.bodies for inner in body.walk())):
            slots = kernel.host_inputs if (kernel := find_kernel(node)) else _CONDITIONS.get(node.op, ())
            pending += map(node.input, slots)
            if node.op == "Loop":
                pending += (value for body in node.bodies for value in body.outputs[:1])
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value is None or value in found:
            continue
        if not value.dtype.is_float or (value.producer is not None and value.producer.op == "Cast"):
            found.add(value)
            if (producer := value.producer) is not None and Trait.MEASURING not in producer.traits:
                pending += producer.inputs
    return found
