"""A list of commands, linked into the words that one native call replays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.ir import Array, Node
from graphopt.runtime.cpu.codegen import Call
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.memory import ArenaPlan, aligned
from graphopt.runtime.cpu.view import Buffer, View
from graphopt.runtime.cpu.weights import Weight
from graphopt.runtime.executor.monitors import Monitors


@dataclass(eq=False, slots=True)
class Command:
    call: Call
    tasks: int
    node: Node | None


class Program:
    """The commands with every address resolved, but those of the arena and of the `external` buffers.

    A temporary has its place in the arena from the first command that mentions it to the last.
    """

    def __init__(self, engine: Engine, commands: Sequence[Command], external: Sequence[Buffer]) -> None:
        self._engine = engine
        self._threads = min(engine.threads, max((command.tasks for command in commands), default=1))
        self._kept: dict[Buffer, tuple[Array, int]] = {}
        words = [engine.pool.address, self._threads, len(commands)]
        bases = {buffer: index for index, buffer in enumerate(external, 1)}
        last_use = {word.buffer: command for command in commands for word in command.call.words if type(word) is View}
        arena = ArenaPlan()
        offsets: dict[Buffer, int] = {}
        self._starts: list[tuple[Node | None, int]] = []
        for command in commands:
            self._starts.append((command.node, len(words)))
            arguments = command.call.words.copy()
            relocations: list[int] = []
            ending: dict[Buffer, None] = {}
            for position, word in enumerate(arguments):
                if type(word) is not View:
                    continue
                buffer, arguments[position] = word.buffer, word.offset
                if buffer in bases:
                    relocations += position, bases[buffer]
                elif buffer.data is not None:
                    arguments[position] += self._keep(buffer)
                else:
                    if buffer not in offsets:
                        offsets[buffer] = arena.place(buffer.nbytes)
                    arguments[position] += offsets[buffer]
                    relocations += position, 0
                    if last_use[buffer] is command:
                        ending[buffer] = None
            for buffer in ending:
                arena.free(offsets[buffer], buffer.nbytes)
            words += command.call.address, command.tasks, len(arguments), len(relocations) // 2
            words += arguments + relocations
        self._words = np.array(words, np.int64)
        self._address: int = self._words.ctypes.data
        self.arena_bytes = arena.size

    def _keep(self, buffer: Buffer) -> int:
        if buffer not in self._kept:
            if isinstance(buffer.data, Weight):
                buffer.data.pinned = True
            self._kept[buffer] = buffer.array(), buffer.array().ctypes.data
        return self._kept[buffer][1]

    @property
    def nbytes(self) -> int:
        """The memory that only this program keeps alive."""
        own = (buffer for buffer in self._kept if not buffer.lasting)
        return self._words.nbytes + sum(buffer.nbytes for buffer in own)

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
        memory = (arena, *external)
        failed = self._replay_by_node(memory, monitors) if monitors else pool.replay(self._address, memory)
        arenas.append(arena)
        return not failed

    def _replay_by_node(self, memory: tuple[Array, ...], monitors: Monitors) -> int:
        for node, _, address in self._pieces:
            for monitor in monitors if node else ():
                monitor.before(node)
            failed = self._engine.pool.replay(address, memory)
            for monitor in reversed(monitors) if node else ():
                monitor.after(node, (), ())
            if failed:
                return failed
        return 0

    @functools.cached_property
    def _pieces(self) -> list[tuple[Any, Array, int]]:
        """The same commands as one program for each node: the node, the words and their address."""
        pieces, end = [], len(self._words)
        for node, group in itertools.groupby(reversed(self._starts), lambda entry: entry[0]):
            starts = [start for _, start in group]
            words = np.concatenate([self._words[:2], [len(starts)], self._words[starts[-1] : end]])
            pieces.append((node, words, words.ctypes.data))
            end = starts[-1]
        return pieces[::-1]
