"""What the last recording made of each node, so that the next one plans only those whose operands have changed.

A decoder's cache grows with each step, and yet most of its nodes see the same shapes every time. Buffers have no place
until a recording ends, so two recordings can share them, and with them views and commands. A node that is planned anew
gets its old buffers back where the sizes agree, which stops the change from spreading to the nodes after it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from graphopt.ir import Node, Value
from graphopt.runtime.cpu.program import Command
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, View

_COMPARED_BYTES = 4096


@dataclass(eq=False, slots=True)
class Outcome:
    operands: list[View | None]
    spares: list[Buffer]
    """The buffers of the outcome before this one, the first of them last."""
    buffers: list[Buffer] = field(default_factory=list)
    results: list[View | None] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    cancelled: list[Command] = field(default_factory=list)
    is_repeatable: bool = True
    """False if it depends on the contents of an input."""

    def holds_for(self, operands: list[View | None], tape: Tape) -> bool:
        if not self.is_repeatable or operands != self.operands:
            return False
        # A command that stands in for another has that one's arguments built in.
        return not self.cancelled or set(self.cancelled) <= {*tape.recent(), *self.commands}

    def temporary(self, nbytes: int) -> Buffer:
        buffer = self.spares.pop() if self.spares else None
        if buffer is None or buffer.nbytes != nbytes:
            buffer = Buffer(nbytes)
        buffer.producer = None
        self.buffers.append(buffer)
        return buffer


@dataclass(eq=False, slots=True)
class History:
    outcomes: dict[Node, Outcome] = field(default_factory=dict)
    inputs: dict[Value, View] = field(default_factory=dict)
    constants: dict[Value, View] = field(default_factory=dict)

    def __del__(self) -> None:
        for outcome in self.outcomes.values():
            for buffer in outcome.buffers:
                buffer.producer = None  # a cycle, through which the weights would wait for the collector


def unchanged(earlier: View | None, view: View | None) -> View | None:
    """The earlier view if the new one is as good as the same, so that its users can tell by identity."""
    if earlier is None or view is None or not earlier.is_like(view):
        return view
    old, new = earlier.buffer, view.buffer
    if old is new:
        return earlier
    is_small = earlier.is_known and view.is_known and old.nbytes == new.nbytes <= _COMPARED_BYTES
    return earlier if is_small and old.array().tobytes() == new.array().tobytes() else view
