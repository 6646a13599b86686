"""Runs a plan as a chain of segments, recording those that it has not met before."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from graphopt.collector import fewer_collections
from graphopt.ir import Node
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.history import History
from graphopt.runtime.cpu.recorder import MAX_READ, Invalid, NotComputedYet, Recorder, Ways
from graphopt.runtime.cpu.segment import Segment
from graphopt.runtime.cpu.steering import steering_values
from graphopt.runtime.cpu.view import Decline, View
from graphopt.runtime.executor import Monitors
from graphopt.runtime.executor.plan import Plan

MAX_RECORDED_BYTES = 4 << 20
"""What a plan keeps of recordings, beyond the last two at each place. The oldest go first."""

Guards = tuple[tuple[int, ...], tuple[int, ...]]
"""The slots whose layouts a recording depends on, and those whose contents it depends on."""


class _Recordings:
    """The segments that start at one instruction."""

    def __init__(self) -> None:
        self._tables: dict[Guards, dict[Hashable, Segment]] = {}
        self._lookups: list[tuple[Guards, dict[Hashable, Segment]]] = []  # replaced whole, for readers hold no lock
        self.ages: deque[tuple[Guards, Hashable]] = deque()

    def find(self, frame: list[Any]) -> Segment | None:
        for guards, table in self._lookups:
            if (segment := table.get(_signature(guards, frame))) is not None:
                return segment
        return None

    def add(self, guards: Guards, frame: list[Any], segment: Segment) -> None:
        key = _signature(guards, frame)
        self._tables.setdefault(guards, {})[key] = segment
        self.ages.append((guards, key))
        self._lookups = list(self._tables.items())

    def drop_oldest(self) -> Segment:
        guards, key = self.ages.popleft()
        segment = self._tables[guards].pop(key)
        if not self._tables[guards]:
            del self._tables[guards]
            self._lookups = list(self._tables.items())
        return segment


def _signature(guards: Guards, frame: list[Any]) -> Hashable:
    layouts, contents = guards
    try:
        key: list[Any] = [(type(x), x.shape, x.strides, x.dtype) for x in map(frame.__getitem__, layouts)]
        if contents:
            key += [frame[slot].tobytes() if frame[slot].size <= MAX_READ else None for slot in contents]
    except AttributeError:  # an optional that is empty this time
        return None
    return tuple(key)


class Runner:
    """Stands in for `plan.run`."""

    def __init__(self, plan: Plan, engine: Engine, ways: Mapping[Node, Ways], *, is_outermost: bool) -> None:
        self._instructions, self._results = plan.instructions, plan.results
        self._blank = plan.frame((), [None] * len(plan.inputs))[1 + len(plan.inputs) :]
        self._engine, self._ways = engine, ways
        self._steering = steering_values(instruction.node for instruction in plan.instructions)
        self._slots = {value: slot for slot, value in enumerate(plan.inputs, 1)}
        for instruction in plan.instructions:
            self._slots.update(zip(instruction.node.outputs, instruction.writes, strict=True))
        self._outputs = set(plan.outputs if is_outermost else ())
        self._history = History()
        self._nbytes = 0
        self._surplus: deque[_Recordings] = deque()  # an entry for each segment that may be dropped
        self._recordings: dict[int, _Recordings] = {}

    def __call__(self, monitors: Monitors, *inputs: Any) -> list[Any]:
        frame = [monitors, *inputs, *self._blank]
        position, end = 0, len(self._instructions)
        while position < end:
            segment = self.segment_at(position, frame)
            segment.run(frame)
            position = segment.end
        return [frame[slot] for slot in self._results]

    def segment_at(self, position: int, frame: list[Any]) -> Segment:
        recordings = self._recordings.get(position)
        if recordings is None or (segment := recordings.find(frame)) is None:
            with self._engine.lock, fewer_collections():
                recordings = self._recordings.setdefault(position, _Recordings())
                if (segment := recordings.find(frame)) is None:
                    guards, segment = self._record(position, frame)
                    recordings.add(guards, frame, segment)
                    self._nbytes += segment.nbytes
                    self._make_room(recordings)
        return segment

    def _make_room(self, grown: _Recordings) -> None:
        if len(grown.ages) > 2:
            self._surplus.append(grown)
        while self._nbytes > MAX_RECORDED_BYTES and self._surplus:
            self._nbytes -= self._surplus.popleft().drop_oldest().nbytes

    def _record(self, start: int, frame: list[Any]) -> tuple[Guards, Segment]:
        instructions = self._instructions
        recorder = Recorder(self._engine, self._ways, self._steering, self._slots, frame, self._history)
        live: dict[int, View | None] = {}
        returned: dict[int, None] = {}
        position = start
        declined: Sequence[Any] = ()
        while position < len(instructions) and not declined:
            node, _, _, writes, frees = instructions[position]
            try:
                recorder.record(node)
            except Decline as reason:
                if isinstance(reason, NotComputedYet) and position > start:
                    break
                declined = instructions[position : position + 1]
                if isinstance(reason, Invalid):
                    declined = [declined[0]._replace(step=reason.checked(declined[0].step))]
                break
            for slot, value in zip(writes, node.outputs, strict=True):
                live[slot] = recorder.views[value]
                if value in self._outputs:
                    returned[slot] = None
            live.update(dict.fromkeys(frees))
            position += 1
        segment = Segment(recorder, instructions[start:position], declined, position + len(declined), live, returned)
        return (tuple(recorder.inputs), tuple(recorder.read_inputs)), segment
