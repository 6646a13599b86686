"""A finished recording: a stretch of a plan as one native call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.ops.copy import duplicate
from graphopt.runtime.cpu.program import Program
from graphopt.runtime.cpu.recorder import Recorder
from graphopt.runtime.cpu.view import Buffer, View
from graphopt.runtime.executor.plan import MONITORS, Instruction, interpret
from graphopt.runtime.strides import dense_strides

_BYTES_PER_SLOT = 400  # of Python objects, with the key that finds the segment


class Segment:
    """Replays some instructions, and then interprets the `declined` ones. The plan goes on at `end`."""

    def __init__(
        self,
        recorder: Recorder,
        recorded: Sequence[Instruction],
        declined: Sequence[Instruction],
        end: int,
        live: Mapping[int, View | None],
        returned: Mapping[int, None],
    ) -> None:
        """`live` is what the stretch leaves in each slot that it touches. The `returned` slots go to the user."""
        self.end = end
        self._recorded, self._declined = recorded, declined
        self._fixed: list[tuple[int, Array | None]] = []
        exports: dict[int, View] = {}
        for slot, view in live.items():
            if view is None or view.is_known or not view.size:
                self._fixed.append((slot, None if view is None else _read_only(view.over(_memory_of(view)))))
            else:
                exports[slot] = _exportable(recorder, view, slot in returned)

        cancelled = set(recorder.cancelled)
        commands = [command for command in recorder.commands if command not in cancelled]
        used = {buffer for command in commands for buffer in command.buffers}
        used.update(view.buffer for view in exports.values())
        inputs = {slot: view for slot, view in recorder.inputs.items() if view is not None and view.buffer in used}
        # Each new array has the form of its first view if it can, so that this one is the array itself.
        wholes = {view.buffer: view for view in inputs.values()}
        for view in exports.values():
            if view.buffer not in wholes:
                wholes[view.buffer] = view if _is_whole(view) else _bytes_of(view.buffer)
        self._inputs = list(inputs)
        self._allocations = [(view.shape, view.dtype) for view in wholes.values() if view.buffer.slot is None]
        indices = {buffer: index for index, buffer in enumerate(wholes)}
        self._exports = [
            (slot, indices[view.buffer], None if view is wholes[view.buffer] else view)
            for slot, view in exports.items()
        ]
        self._program = Program(recorder.engine, commands, list(wholes)) if commands else None
        known = {view.buffer for view in live.values() if view is not None and view.is_known}
        self.nbytes = sum(buffer.nbytes for buffer in known if not buffer.lasting)
        self.nbytes += _BYTES_PER_SLOT * (4 + len(live) + len(wholes)) + (self._program.nbytes if self._program else 0)

    def arrays(self, frame: list[Any]) -> list[Array]:
        """Memory for the external buffers: the inputs, then new arrays."""
        return [*[frame[slot] for slot in self._inputs], *[np.empty(*form) for form in self._allocations]]

    def run(self, frame: list[Any]) -> None:
        try:
            arrays = self.arrays(frame)
            done = self._program is None or self._program.run(*arrays, monitors=frame[MONITORS])
        except MemoryError:
            done = False
        if done:
            for slot, array in self._fixed:
                frame[slot] = array
            for slot, index, view in self._exports:
                frame[slot] = arrays[index] if view is None else view.over(arrays[index])
            del arrays
        else:
            # No input was changed, and the NumPy kernels know how to say what is wrong.
            interpret(self._recorded, frame)
        if self._declined:
            interpret(self._declined, frame)


def _exportable(recorder: Recorder, view: View, is_returned: bool) -> View:
    """A view that NumPy can be given: as it is where possible, and in row-major order for the user."""
    if (slot := view.buffer.slot) is not None:
        if view is recorder.inputs[slot] or (recorder.frame[slot].flags.c_contiguous and not is_returned):
            return view
    elif not is_returned or _is_whole(view):
        return view
    return duplicate(recorder, view)


def _is_whole(view: View) -> bool:
    return view.offset == 0 and view.is_contiguous and view.size * view.dtype.itemsize == view.buffer.nbytes


def _bytes_of(buffer: Buffer) -> View:
    return View(buffer, np.dtype(np.uint8), (buffer.nbytes,), dense_strides((buffer.nbytes,)))


def _memory_of(view: View) -> Array:
    return view.buffer.array() if view.is_known else np.empty(0)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
