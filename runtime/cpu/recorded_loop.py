"""Commands that are recorded once and replayed for each iteration of a loop."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.runtime.cpu.ops.copy import copy, duplicate
from graphopt.runtime.cpu.program import LoopMark, Trip
from graphopt.runtime.cpu.scheduler import MAX_LOOP_DEPTH
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import MovingBuffer, View, require


class RecordedLoop:
    """What is launched between making one and `finish` is the body. It reads `states`, and rows of other views."""

    def __init__(self, tape: Tape, trips: int, initial: Sequence[View]) -> None:
        require(trips > 0 and tape.loop_depth < MAX_LOOP_DEPTH)
        self._tape, self._trips = tape, trips
        self.states = [duplicate(tape, view, view.order) for view in initial]
        """What one iteration hands to the next, and the last one to whatever follows."""
        self._depth = tape.loop_depth = tape.loop_depth + 1
        self.trip = Trip(self._depth)
        self._start = LoopMark(self._depth, 1, tape.node)
        self._lasting = {state.buffer: None for state in self.states}
        self._earlier = len(tape.commands)
        tape.commands.append(self._start)

    def row(self, view: View) -> View:
        """In each iteration, that entry along the first axis: to read, or to fill."""
        require(view.rank and view.shape[0] == self._trips)
        buffer = MovingBuffer(view.buffer, self._depth, view.strides[0] * view.dtype.itemsize)
        if view.buffer.data is None and type(view.buffer) is not MovingBuffer:
            self._lasting[view.buffer] = None
        return View(buffer, view.dtype, view.shape[1:], view.strides[1:], view.offset)

    def finish(self, updated: Sequence[View]) -> None:
        """End the body by handing these on. A state keeps its shape and its type."""
        tape, buffers = self._tape, [state.buffer for state in self.states]
        changes = [(new, state) for new, state in zip(updated, self.states, strict=True) if new is not state]
        require(all((new.shape, new.dtype) == (state.shape, state.dtype) for new, state in changes))
        for new, state in [(duplicate(tape, new) if new.buffer in buffers else new, state) for new, state in changes]:
            copy(tape, new, state)
        end = LoopMark(self._depth, self._trips, self._start.node, self._start)
        before = {buffer for command in tape.commands[: self._earlier] for buffer in command.buffers}
        read = (buffer for command in tape.commands[self._earlier :] for buffer in command.buffers if buffer in before)
        self._start.buffers = end.buffers = list(self._lasting | dict.fromkeys(read))
        tape.commands.append(end)
        tape.loop_depth -= 1
