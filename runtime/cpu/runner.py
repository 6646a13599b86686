"""Runs a plan as a chain of segments, recording one wherever none holds for the run."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from graphopt.collector import fewer_collections
from graphopt.ir import Node
from graphopt.runtime.cpu.codegen.footprint import release_llvm_pages
from graphopt.runtime.cpu.control_values import find_control_values
from graphopt.runtime.cpu.destinations import Destinations
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.memory import keep_freed_results
from graphopt.runtime.cpu.program import Binding
from graphopt.runtime.cpu.recorder import Implementations, Invalid, NotComputedYet, RecordingScope, SegmentRecorder
from graphopt.runtime.cpu.segment import Segment
from graphopt.runtime.cpu.sizes import SizeTable
from graphopt.runtime.cpu.view import Decline, View
from graphopt.runtime.executor import Monitors
from graphopt.runtime.executor.plan import Instruction, Plan

MAX_KINDS = 32
"""The most segments that are kept for one place in a plan. A model has a few, unless a guard fixes a size."""


class Runner:
    """Replaces `plan.run`."""

    def __init__(
        self, plan: Plan, engine: Engine, implementations: Mapping[Node, Implementations], *, is_outermost: bool
    ) -> None:
        self._instructions, self._results = plan.instructions, plan.results
        slots = {value: slot for slot, value in enumerate(plan.inputs, 1)}
        for instruction in plan.instructions:
            slots.update(zip(instruction.node.outputs, instruction.writes, strict=True))
        self._destinations = Destinations(plan)
        self._blank = plan.frame((), [None] * len(plan.inputs))
        self._blank[plan.slot_count : plan.slot_count] = self._destinations.blank
        del self._blank[: 1 + len(plan.inputs)]
        control_values = find_control_values(instruction.node for instruction in plan.instructions)
        self._scope = RecordingScope(engine, implementations, control_values, slots, self._destinations.slots)
        self._outputs = set(plan.outputs if is_outermost else ())
        self._segments: dict[int, tuple[Segment, ...]] = {}
        """By where they start, the one used last first. Runs hold no lock: at worst, a race costs a recording."""

    def __call__(self, monitors: Monitors, *inputs: Any, buffers: Sequence[Any] = ()) -> list[Any]:
        frame = [monitors, *inputs, *self._blank]
        if buffers:
            self._destinations.offer(buffers, frame)
        position, end = 0, len(self._instructions)
        while position < end:
            segment, binding = self._find(position, frame) or self._add(position, frame)
            segment.run(binding, frame)
            position = segment.end
        results = [frame[slot] for slot in self._results]
        if buffers:
            self._destinations.claim(buffers, frame, results)
        return results

    def _find(self, position: int, frame: list[Any]) -> tuple[Segment, Binding] | None:
        segments = self._segments.get(position, ())
        for segment in segments:
            if (binding := segment.bind(frame)) is not None:
                if segment is not segments[0]:
                    self._put_first(position, segment)
                return segment, binding
        return None

    def _add(self, position: int, frame: list[Any]) -> tuple[Segment, Binding | None]:
        with self._scope.engine.lock, fewer_collections():
            if (found := self._find(position, frame)) is not None:
                return found
            with contextlib.closing(SizeTable()) as sizes:  # the recorder is gone before the collector looks again
                segment = self._record(SegmentRecorder(self._scope, frame, sizes), position)
            release_llvm_pages()
            keep_freed_results()
            if (binding := segment.bind(frame)) is not None:  # unless memory is short
                self._put_first(position, segment)
            return segment, binding

    def _put_first(self, position: int, segment: Segment) -> None:
        others = [other for other in self._segments.get(position, ()) if other is not segment]
        self._segments[position] = segment, *others[: MAX_KINDS - 1]

    def _record(self, recorder: SegmentRecorder, start: int) -> Segment:
        instructions = self._instructions
        live: dict[int, View | None] = {}
        returned: set[int] = set()
        position = start
        declined: list[Instruction] = []
        while position < len(instructions):
            node, step, _, writes, frees = instruction = instructions[position]
            try:
                recorder.record(node)
            except Decline as reason:
                if position == start or not isinstance(reason, NotComputedYet):
                    step = reason.checked(step) if isinstance(reason, Invalid) else step
                    declined.append(instruction._replace(step=step))
                break
            for slot, value in zip(writes, node.outputs, strict=True):
                live[slot] = recorder.views[value]
                if value in self._outputs:
                    returned.add(slot)
            live.update(dict.fromkeys(frees))
            position += 1
        end = position + len(declined)
        while declined and end < len(instructions) and instructions[end].node not in self._scope.implementations:
            declined.append(instructions[end])  # another provider's nodes, or a user's kernels
            end += 1
        return Segment(recorder, instructions[start:position], declined, end, live, returned)
