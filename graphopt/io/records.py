"""A graph as its file lists it: converted from protobuf, but still joined by names and not yet checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphopt.errors import printable
from graphopt.ir.notes import NO_NOTES, Notes
from graphopt.ir.schema import qualified
from graphopt.ir.tensor import Tensor
from graphopt.ir.types import Type


class Declaration(NamedTuple):
    name: str
    type: Type | None = None
    notes: Notes = NO_NOTES


@dataclass(slots=True, eq=False)
class NodeRecord:
    """A node as the file has it, with names for its values."""

    op_type: str
    domain: str
    overload: str
    name: str
    inputs: list[str]
    outputs: list[str]
    notes: Notes
    attributes: Mapping[str, Any]
    """With GraphRecords in place of graphs."""
    attribute_notes: Mapping[str, Notes]
    bodies: tuple[GraphRecord, ...] = ()

    def reads(self) -> list[str]:
        if not self.bodies:
            return self.inputs
        return [*self.inputs, *(name for body in self.bodies for name in body.captures)]

    def __str__(self) -> str:
        op = printable(qualified(self.domain, self.op_type))
        if self.name:
            return f"{op} node {self.name!r}"
        return f"{op} node for {self.outputs[0]!r}" if self.outputs else f"{op} node"


@dataclass(slots=True, eq=False)
class GraphRecord:
    """A graph as the file has it, before names are resolved."""

    name: str
    notes: Notes
    inputs: list[Declaration]
    outputs: list[Declaration]
    value_info: list[Declaration]
    nodes: list[NodeRecord]
    initializers: dict[str, Tensor] = field(default_factory=dict)
    annotations: list[tuple[str, tuple[tuple[str, str], ...]]] = field(default_factory=list)
    captures: list[str] = field(default_factory=list)
    """The names that a body takes from enclosing graphs."""

    def given_names(self) -> Iterator[str]:
        """What is defined before the first node."""
        yield from (declaration.name for declaration in self.inputs)
        yield from self.initializers
