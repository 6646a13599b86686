"""What a planner writes to: temporaries and commands."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphopt.ir import Array, Graph, Node, Value
from graphopt.runtime.cpu.codegen import Call, ElementType
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.program import Command, LoopMark, Program
from graphopt.runtime.cpu.scheduler import MAX_TASKS, MAX_WORDS
from graphopt.runtime.cpu.view import NATIVE_TYPES, Buffer, View, is_addressable, require
from graphopt.runtime.registry import Step
from graphopt.runtime.strides import dense_strides

_T = TypeVar("_T")

CYCLES_PER_TASK = 6000
"""Less work than this is not worth handing to another core."""

_RECENT = 16
_ENTRY_BYTES = 1024
"""The least that an entry in a buffer's cache is charged."""


class Tape(abc.ABC):
    """Every buffer is written first and only read after that. Where it lies is decided when the recording ends."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.threads = engine.threads
        self.lanes = engine.target.lanes
        self.commands: list[Command] = []
        self.cancelled: list[Command] = []
        """Commands that a later one stands in for."""
        self.loop_depth = 0
        self.node: Node | None = None
        """The node being planned."""

    def empty(self, shape: Sequence[int], dtype: ElementType, order: Sequence[int] | None = None) -> View:
        """A new temporary. `order` lists its axes from the outermost in memory to the innermost."""
        nbytes = math.prod(shape) * dtype.itemsize
        require(dtype in NATIVE_TYPES and is_addressable(shape, dtype))
        return View(self._temporary(nbytes), dtype, tuple(shape), dense_strides(shape, order))

    def tasks(self, items: int, cycles: float) -> int:
        """Into how many tasks to cut `items` that take about `cycles` each. No items make no task."""
        if self.threads == 1:
            return min(items, 1)
        tasks = min(items, max(1, int(items * cycles / CYCLES_PER_TASK)), 4 * self.threads)
        return tasks - tasks % self.threads if tasks > self.threads else tasks

    def launch(self, call: Call, tasks: int = 1) -> Command:
        """Have the replay run a kernel once for each task, in any order and on any threads."""
        require(len(call.words) <= MAX_WORDS and tasks <= MAX_TASKS)
        command = Command(call, tasks, self.node)
        if tasks > 0:
            self.commands.append(command)
        return command

    def recent(self) -> list[Command]:
        """The commands that may still be cancelled, the last one first."""
        latest = self.commands[: -_RECENT - 1 : -1]
        return list(itertools.takewhile(lambda command: type(command) is not LoopMark, latest))

    def run_now(self, call: Call, tasks: int = 1) -> None:
        """Run a kernel whose views are all known, without holding on to them."""
        words = [word.buffer.array().ctypes.data + word.offset if type(word) is View else word for word in call.words]
        require(Program(self.engine, [Command(Call(call.address, words), tasks, self.node)], ()).run())

    def once(self, source: View, purpose: Hashable, compute: Callable[[], _T]) -> _T:
        """Compute something from a known view, such as a packed form. For a constant, all recordings share it.

        A constant that is sliced by an input's size has a view for each size. Once its cache is full, a result
        belongs to the recording, and is freed with that.
        """
        buffer, key = source.buffer, (purpose, source.offset, source.shape, source.strides, source.dtype)
        if key not in buffer.derived:
            result = compute()
            if buffer.cache_is_full:
                return result
            buffer.derived[key] = result
            buffer.cached_bytes += max(source.size * source.dtype.itemsize, _ENTRY_BYTES)
        found: _T = buffer.derived[key]
        return found

    def beside(self, source: View, shape: Sequence[int], dtype: ElementType) -> View:
        """Known memory, not filled yet, that lives as long as a known view's: the place for what `once` computes."""
        block = self.engine.allocate_for(source.buffer, math.prod(shape) * dtype.itemsize)
        return View.of(block.view(dtype).reshape(shape), like=source)

    def integers(self, source: View | Sequence[int] | None) -> list[int]:
        """The elements of a short integer input, of the attribute that stands for it, or none of either."""
        if isinstance(source, View):
            require(source.dtype.kind in "iu")
            numbers: list[int] = np.ravel(self.read(source)).tolist()
            return numbers
        return list(source or ())

    @abc.abstractmethod
    def _temporary(self, nbytes: int) -> Buffer: ...

    @abc.abstractmethod
    def read(self, view: View) -> Array:
        """The elements of a view that is known, or short.

        A short input makes the recording depend on its contents. Anything computed natively ends the segment before
        this node, which is then planned again. So read only what decides shapes or control flow.
        """

    @property
    @abc.abstractmethod
    def step(self) -> Step:
        """The NumPy kernel of the node being planned. Given phantoms, it checks and gives shapes."""

    @abc.abstractmethod
    def pure_step(self, node: Node) -> Step:
        """The NumPy kernel of a node in a body. Declines unless it may run while recording."""

    @abc.abstractmethod
    def view_of(self, value: Value) -> View:
        """A constant, or what a body captures."""

    @abc.abstractmethod
    def inline(self, body: Graph, arguments: Sequence[View]) -> list[Any]:
        """Plan a body in place, and return its outputs. If a node in it declines, so does the one that holds it."""
