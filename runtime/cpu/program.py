"""A list of commands, linked into the words that one native call replays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array, Node
from graphopt.runtime.cpu.codegen import Call
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.memory import ArenaPlan, aligned
from graphopt.runtime.cpu.scheduler import CURSOR, DONE, HEADER_WORDS, SUSPENDED
from graphopt.runtime.cpu.view import Buffer, MovingBuffer, View
from graphopt.runtime.cpu.weights import Weight
from graphopt.runtime.executor import Monitors


class Command:
    """A call to make in each replay, with the addresses of known data filled in."""

    __slots__ = ("buffers", "call", "drifts", "kept", "moves", "node", "tasks", "words")

    def __init__(self, call: Call, tasks: int, node: Node | None) -> None:
        self.call, self.tasks, self.node = call, tasks, node
        self.words = words = call.words.copy()
        self.moves: list[tuple[int, Buffer]] = []
        """The words that still lack the address of a buffer."""
        self.drifts: list[int] = []
        """The relocations that follow a loop's trips."""
        self.kept: list[Buffer] = []
        """The known data that it reads."""
        for position, view in [entry for entry in enumerate(words) if type(entry[1]) is View]:
            buffer, words[position] = view.buffer, view.offset
            while type(buffer) is MovingBuffer:
                self.drifts += position, -buffer.depth, buffer.step
                buffer = buffer.base
            if buffer.data is None:
                self.moves.append((position, buffer))
                continue
            if isinstance(buffer.data, Weight):
                buffer.data.pinned = True
            self.kept.append(buffer)
            words[position] += buffer.address
        self.buffers = list({buffer: None for _, buffer in self.moves})

    def on(self, buffers: Mapping[Buffer, Buffer], node: Node) -> Command:
        """The same call on other buffers."""
        twin = object.__new__(Command)
        twin.call, twin.tasks, twin.node = self.call, self.tasks, node
        twin.words, twin.drifts, twin.kept = self.words, self.drifts, self.kept
        twin.moves = [(position, buffers[buffer]) for position, buffer in self.moves]
        twin.buffers = [buffers[buffer] for buffer in self.buffers]
        return twin


class LoopMark(Command):
    """One end of a loop's body. Both mention the buffers that must last through all of the trips."""

    __slots__ = ("start",)

    def __init__(self, depth: int, trips: int, node: Node | None, start: LoopMark | None = None) -> None:
        super().__init__(Call(0, [depth, trips, 0, 0]), 0, node)
        self.start = start


class Program:
    """The commands with every address resolved, but those of the arena and of the `external` buffers.

    A temporary has its place in the arena from the first command that mentions it to the last.
    """

    def __init__(self, engine: Engine, commands: Sequence[Command], external: Sequence[Buffer]) -> None:
        self._engine = engine
        self._threads = min(engine.threads, max((command.tasks for command in commands), default=1))
        words = [engine.pool.address, self._threads, *[0] * (HEADER_WORDS - 2)]
        # By buffer: the index of the array that holds it, and its offset there.
        places = {buffer: (index, 0) for index, buffer in enumerate(external, 1)}
        last_use = {buffer: command for command in commands for buffer in command.buffers}
        arena = ArenaPlan()
        self._starts: list[tuple[Node | None, int, int]] = []
        bodies: list[tuple[int, int]] = []  # where each open loop starts, in words and in commands
        for number, command in enumerate(commands, 1):
            if not bodies:
                self._starts.append((command.node, len(words), number))
            words += (
                command.call.address,
                command.tasks,
                len(command.words),
                len(command.moves) + len(command.drifts) // 3,
            )
            first = len(words)
            words += command.words
            words += command.drifts
            for buffer in command.buffers:
                if buffer not in places:
                    places[buffer] = 0, arena.place(buffer.nbytes)
            for position, buffer in command.moves:
                index, offset = places[buffer]
                words[first + position] += offset
                words += position, index, 0
            if type(command) is LoopMark and command.start is None:
                bodies.append((len(words), number))
            elif type(command) is LoopMark:
                word, earlier = bodies.pop()
                words[-2:] = len(words) - word, number - earlier
            for buffer in command.buffers:
                if last_use[buffer] is command and not places[buffer][0]:
                    arena.free(places[buffer][1], buffer.nbytes)
        self._kept = list({buffer: None for command in commands for buffer in command.kept})
        self._words = np.array(words, np.int64)
        self._count = len(commands)
        self._idle: list[tuple[Array, int]] = []
        self.arena_bytes = arena.size
        self.nbytes = 8 * len(words) + 100 * len(commands) + sum(kept.nbytes for kept in self._kept if not kept.lasting)
        """About how much memory it keeps alive."""

    def run(self, *external: Array, monitors: Monitors = ()) -> bool:
        """Replay over these arrays. False if a kernel gave up."""
        engine = self._engine
        pool, arenas = engine.pool, engine.idle_arenas
        if pool.threads < self._threads:
            pool.grow(self._threads)
        try:
            arena = arenas.pop()
        except IndexError:
            arena = aligned(self.arena_bytes)
        if len(arena) < self.arena_bytes:
            del arena
            arena = aligned(self.arena_bytes + self.arena_bytes // 4)
        try:
            words, address = self._idle.pop()
        except IndexError:
            words = self._words.copy()
            address = words.ctypes.data
        memory, status = (arena, *external), DONE
        for node, words[CURSOR], words[CURSOR + 1] in self._pieces if monitors else [(None, HEADER_WORDS, self._count)]:
            for monitor in monitors if node else ():
                monitor.before(node)
            while (status := pool.replay(address, memory)) == SUSPENDED:
                for monitor in monitors:
                    monitor.enter()
            for monitor in reversed(monitors) if node else ():
                monitor.after(node, (), ())
            if status != DONE:
                break
        else:
            self._idle.append((words, address))
        arenas.append(arena)
        return status == DONE

    @functools.cached_property
    def _pieces(self) -> list[tuple[Any, int, int]]:
        """For each node: where its commands start, and how many they are."""
        pieces, stop = [], self._count + 1
        for node, group in itertools.groupby(reversed(self._starts), lambda entry: entry[0]):
            *_, (_, start, number) = group
            pieces.append((node, start, stop - number))
            stop = number
        return pieces[::-1]
