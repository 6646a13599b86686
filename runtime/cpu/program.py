"""A list of commands, linked into the words that one native call replays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.ir import Array, Node
from graphopt.runtime.cpu.binding import Relocations
from graphopt.runtime.cpu.codegen import Deferred, KernelCall
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.memory import ArenaPlan, aligned
from graphopt.runtime.cpu.scheduler import CURSOR, DONE, HEADER_WORDS, REMAINING, SUSPENDED, TRIPS
from graphopt.runtime.cpu.sizes import Symbolic, bounds
from graphopt.runtime.cpu.view import Buffer, MovingBuffer, View
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.executor import Monitors
from graphopt.runtime.strides import Ints

_ARENA, _WORDS, _EXTERNAL = range(3)
"""The arrays of a replay."""


@dataclass(frozen=True)
class Trip(Deferred):
    """As an argument of a kernel: the number of the iteration that the loop at this depth is in."""

    depth: int


class Command:
    """A call to make in each replay, with the addresses of known data filled in."""

    __slots__ = ("buffers", "call", "drifts", "kept", "moves", "node", "tasks", "words")

    def __init__(self, call: KernelCall, tasks: int, node: Node | None) -> None:
        self.call, self.tasks, self.node = call, tasks, node
        self.words = words = call.words.copy()
        self.moves: list[tuple[int, Buffer]] = []
        """The words that still lack the address of a buffer."""
        self.drifts: list[int] = []
        """The relocations that follow a loop's iterations."""
        self.kept: list[Buffer] = []
        """The known data that it reads."""
        for position, word in enumerate(call.words):
            if type(word) is Trip:
                words[position] = 0
                self.drifts += position, -word.depth, 1
            elif type(word) is View:
                self._refer(position, word)
        self.buffers = list({buffer: None for _, buffer in self.moves})

    def _refer(self, position: int, view: View) -> None:
        buffer, self.words[position] = view.buffer, view.offset
        while type(buffer) is MovingBuffer:
            self.drifts += position, -buffer.depth, buffer.step
            buffer = buffer.base
        if buffer.data is None:
            self.moves.append((position, buffer))
            return
        if isinstance(buffer.data, ResidentWeight):
            buffer.data.pinned = True
        self.kept.append(buffer)
        self.words[position] += buffer.address


class LoopMark(Command):
    """One end of a loop's body. Both mention the buffers that must last through all of the iterations."""

    __slots__ = ("start",)

    def __init__(self, depth: int, trips: int, node: Node | None, start: LoopMark | None = None) -> None:
        super().__init__(KernelCall(0, [depth, trips, 0, 0]), 0, node)
        self.start = start


@dataclass(eq=False, slots=True)
class Binding:
    """A copy of a program's words, fitted to some sizes. It serves one run at a time."""

    words: Array
    address: int
    key: object = False
    """Whatever its user knows those sizes by."""
    rows: list[Ints] = field(default_factory=list)
    """The program's rows at those sizes."""
    tables: list[Array] = field(default_factory=list)


class Program:
    """The commands with every address resolved, but those of the arena and of the `external` buffers.

    A temporary has its place in the arena from the first command that mentions it to the last. `rows` are the sizes
    that the caller needs in each run, such as the shapes of the results. `entries` is the recording's whole table.
    """

    def __init__(
        self,
        engine: Engine,
        commands: Sequence[Command],
        external: Sequence[Buffer],
        rows: Sequence[Ints] = (),
        symbols: Sequence[Symbolic] = (),
        entries: Sequence[Symbolic] = (),
    ) -> None:
        self._engine = engine
        self._threads = min(engine.threads, max((bounds(command.tasks)[1] for command in commands), default=1))
        self._kept = list({buffer: None for command in commands for buffer in command.kept})
        words = [engine.pool.address, self._threads, *[0] * (HEADER_WORDS - 2)]

        # By buffer: the array that holds it, and its offset there.
        places = {buffer: (index, 0) for index, buffer in enumerate(external, _EXTERNAL)}
        inner = {buffer: None for command in commands for buffer in command.buffers if buffer not in places}
        tables = {buffer: buffer.table for buffer in inner if buffer.table is not None}
        places |= {buffer: (index, 0) for index, buffer in enumerate(tables, _EXTERNAL + len(external))}
        packed: list[tuple[int, int]] = []
        for buffer in inner:
            if buffer.numbers is not None:
                places[buffer] = _WORDS, 8 * len(words)
                starts = itertools.count(8 * len(words), buffer.nbytes // len(buffer.numbers))
                packed += zip(starts, buffer.numbers, strict=False)
                words += [0] * (buffer.nbytes // 8 + 2)
        offsets, arena_bytes = _arrange(commands, places)
        places |= {buffer: (_ARENA, offset) for buffer, offset in offsets.items()}

        self._whole: list[tuple[Node | None, int, int]] = [(None, len(words), len(commands))] if commands else []
        self._by_node = _link(commands, places, words)
        self._tables = [(table.compute, len(rows) + index) for index, table in enumerate(tables.values())]
        rows = [*rows, *(table.sizes for table in tables.values()), (arena_bytes,)]
        self._row_words = slice(len(words), len(words) + sum(map(len, rows)))
        self._rows = list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(map(len, rows), initial=0))))
        words += itertools.chain(*rows)
        self._relocations = Relocations(words, packed, symbols, entries)

    def new_binding(self) -> Binding:
        words = self._relocations.template.copy()
        return Binding(words, words.ctypes.data)

    def bind(self, binding: Binding, values: Sequence[int], key: object = None) -> bool:
        """Fit it to these values of the symbols. If a guard fails, it stays as it was."""
        if not self._relocations.apply(binding.words, binding.address, values):
            return False
        binding.key = False
        numbers = tuple(binding.words[self._row_words].tolist())
        rows = binding.rows = [numbers[row] for row in self._rows]
        binding.tables = [compute(*rows[row]) for compute, row in self._tables]
        binding.key = key
        return True

    def replay(self, binding: Binding, external: Sequence[Array], monitors: Monitors = ()) -> bool:
        """False if a kernel gave up."""
        pool, arenas, words = self._engine.pool, self._engine.idle_arenas, binding.words
        if pool.threads < self._threads:
            pool.grow(self._threads)
        (arena_bytes,) = binding.rows[-1]
        try:
            arena = arenas.pop()
        except IndexError:
            arena = aligned(arena_bytes)
        if len(arena) < arena_bytes:
            del arena
            arena = aligned(arena_bytes + arena_bytes // 2)
        memory, status = (arena, words, *external, *binding.tables), DONE
        for node, words[CURSOR], words[REMAINING] in self._by_node if monitors else self._whole:
            if node is not None:
                for monitor in monitors:
                    monitor.before(node)
            while (status := pool.replay(binding.address, memory)) == SUSPENDED:
                for monitor in monitors:
                    monitor.enter()
            if node is not None:
                for monitor in reversed(monitors):
                    monitor.after(node, (), ())
            if status != DONE:
                words[TRIPS:HEADER_WORDS] = 0
                break
        arenas.append(arena)
        return status == DONE

    def run(self, *external: Array) -> bool:
        """For a program without symbols."""
        return self.bind(binding := self.new_binding(), ()) and self.replay(binding, external)


def _arrange(commands: Sequence[Command], placed: dict[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """The offsets in the arena of the buffers that have no other place, and its size."""
    arena: ArenaPlan[Buffer] = ArenaPlan()
    last_use = {buffer: command for command in commands for buffer in command.buffers}
    for command in commands:
        temporaries = [buffer for buffer in command.buffers if buffer not in placed]
        for buffer in temporaries:
            arena.place(buffer, buffer.nbytes)
        for buffer in temporaries:
            if last_use[buffer] is command:
                arena.free(buffer)
    return arena.finish()


def _link(
    commands: Sequence[Command], places: dict[Buffer, tuple[int, int]], words: list[int]
) -> list[tuple[Node | None, int, int]]:
    """Append the commands to the words. Gives for each node the word where its commands start, and their number."""
    pieces: list[tuple[Node | None, int, int]] = []
    bodies: list[tuple[int, int]] = []  # where each open loop starts, in words and in commands
    for number, command in enumerate(commands):
        if not bodies and not (pieces and pieces[-1][0] is command.node):
            pieces.append((command.node, len(words), 0))
        pieces[-1] = *pieces[-1][:2], pieces[-1][2] + 1
        words += command.call.address, command.tasks, len(command.words), len(command.moves) + len(command.drifts) // 3
        words += command.words
        words += command.drifts
        for position, buffer in command.moves:
            words += position, *places[buffer]
        if type(command) is LoopMark and command.start is None:
            bodies.append((len(words), number))
        elif type(command) is LoopMark:
            word, earlier = bodies.pop()
            words[-2:] = len(words) - word, number - earlier
    return pieces
