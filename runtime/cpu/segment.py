"""A finished recording: a part of a plan as one native call, for all sizes that pass its guards."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import U8
from graphopt.runtime.cpu.ops.copy import duplicate
from graphopt.runtime.cpu.program import Binding, Program
from graphopt.runtime.cpu.recorder import SegmentRecorder
from graphopt.runtime.cpu.view import View
from graphopt.runtime.executor.plan import MONITORS, Instruction, interpret
from graphopt.runtime.strides import Ints


class Segment:
    """Replays some instructions, and then interprets the `declined` ones. The plan goes on at `end`."""

    def __init__(
        self,
        recorder: SegmentRecorder,
        recorded: Sequence[Instruction],
        declined: Sequence[Instruction],
        end: int,
        live: Mapping[int, View | None],
        returned: Collection[int],
    ) -> None:
        """`live` is what the stretch leaves in each slot that it touches. The `returned` slots go to the user."""
        self.end = end
        self._recorded, self._declined = recorded, declined
        self._fixed: list[tuple[int, Array | None]] = []
        exports: dict[int, View] = {}
        for slot, view in live.items():
            if view is None or view.is_known:
                self._fixed.append((slot, None if view is None else _read_only(view.numpy())))
            else:
                exports[slot] = _exportable(recorder, view, slot in returned)

        cancelled = set(recorder.cancelled)
        commands = [command for command in recorder.commands if command not in cancelled]
        used = {buffer for command in commands for buffer in command.buffers}
        used.update(view.buffer for view in exports.values())
        inputs = {slot: view for slot, view in recorder.inputs.views.items() if view.buffer in used}
        # Each new array has the form of its first view if it can, so that this one is the array itself.
        wholes = {view.buffer: view for view in inputs.values()}
        for view in exports.values():
            if view.buffer not in wholes:
                wholes[view.buffer] = view if _is_whole(view) else View(view.buffer, U8, (view.buffer.nbytes,), (1,))
        indices = {buffer: index for index, buffer in enumerate(wholes)}
        rows: list[Ints] = []
        numbers: dict[Ints, int] = {}

        def row(sizes: Ints) -> int:
            if sizes not in numbers:
                numbers[sizes] = len(rows)
                rows.append(sizes)
            return numbers[sizes]

        self._inputs = list(inputs)
        self._allocations = [(row(view.shape), view.dtype) for view in wholes.values() if view.buffer.slot is None]
        self._arrays = [(slot, indices[view.buffer]) for slot, view in exports.items() if view is wholes[view.buffer]]
        self._views = [
            (slot, indices[view.buffer], view.dtype, row(view.shape), row((view.offset, *view.byte_strides)))
            for slot, view in exports.items()
            if view is not wholes[view.buffer]
        ]
        self._signature = recorder.inputs.signature()
        symbols, entries = recorder.inputs.symbols, recorder.size_table.entries
        self._program = Program(recorder.engine, commands, list(wholes), rows, symbols, entries)
        self._idle: list[Binding] = []
        """A run takes one and puts it back, so there are as many as runs have overlapped."""

    def bind(self, frame: list[Any]) -> Binding | None:
        """What `run` needs, or None if the recording does not hold for this frame."""
        try:
            binding = self._idle.pop()
        except IndexError:
            binding = self._program.new_binding()
        key = self._signature.key(frame)
        if key == binding.key:
            return binding
        values = self._signature.values(frame)
        try:
            if values is not None and self._program.bind(binding, values, key):
                return binding
        except MemoryError:
            return None
        self._idle.append(binding)
        return None

    def run(self, binding: Binding | None, frame: list[Any]) -> None:
        if binding is None or not self._replay(binding, frame):
            # The NumPy kernels know how to say what is wrong.
            interpret(self._recorded, frame)
        if self._declined:
            interpret(self._declined, frame)

    def _replay(self, binding: Binding, frame: list[Any]) -> bool:
        rows = binding.rows
        try:
            arrays = [frame[slot] for slot in self._inputs]
            arrays += [np.empty(rows[row], dtype) for row, dtype in self._allocations]
            done = self._program.replay(binding, arrays, frame[MONITORS])
        except MemoryError:
            return False
        self._idle.append(binding)
        if done:
            for slot, array in self._fixed:
                frame[slot] = array
            for slot, index in self._arrays:
                frame[slot] = arrays[index]
            for slot, index, dtype, shape, layout in self._views:
                frame[slot] = np.ndarray(rows[shape], dtype, arrays[index], rows[layout][0], rows[layout][1:])
        return done


def _exportable(recorder: SegmentRecorder, view: View, is_returned: bool) -> View:
    """A view that NumPy can be given: as it is where possible, and in row-major order for the user."""
    buffer = view.buffer
    whole = None if buffer.slot is None else recorder.inputs.views[buffer.slot]
    if view is whole:
        return view
    if view.size and buffer.data is None and buffer.numbers is None and buffer.table is None:
        if whole is None and (not is_returned or _is_whole(view)):
            return view
        if whole is not None and whole.is_contiguous and not is_returned:
            return view
    return duplicate(recorder, view)


def _is_whole(view: View) -> bool:
    return view.size * view.dtype.itemsize == view.buffer.nbytes and view.offset == 0 and view.is_contiguous


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
