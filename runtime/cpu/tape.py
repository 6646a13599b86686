"""The tape on which a planner records its temporaries and commands."""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from graphopt.ir import Array, Graph, Node, Value
from graphopt.runtime.cpu.codegen import ElementType, KernelCall
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.program import Command, LoopMark, Program
from graphopt.runtime.cpu.scheduler import MAX_TASKS, MAX_WORDS
from graphopt.runtime.cpu.sizes import bounds, least, most, product
from graphopt.runtime.cpu.view import Buffer, Table, View, is_addressable, is_native, require
from graphopt.runtime.registry import Step
from graphopt.runtime.strides import Ints, dense_strides

_T = TypeVar("_T")

CYCLES_PER_TASK = 6000
"""Less work than this is not worth handing to another core."""

_RECENT = 16
_ENTRY_BYTES = 1024
"""The least that an entry in a buffer's cache is charged."""


@functools.lru_cache(maxsize=256)
def _tasks(items: int, cycles: int, threads: int) -> int:
    if threads == 1:
        return least(items, 1)
    tasks = least(items, most(cycles // CYCLES_PER_TASK, 1), 4 * threads)
    return most(tasks // threads * threads, least(tasks, threads))


class Tape(abc.ABC):
    """Every buffer is written first and only read after that. Where it lies is decided when the recording ends."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.threads = engine.threads
        self.lanes = engine.target.lanes
        self.commands: list[Command] = []
        self.cancelled: list[Command] = []
        """Commands that a later one stands in for."""
        self.producers: dict[Buffer, Any] = {}
        """The products that can still be given an epilogue, by the buffers that they fill."""
        self._enabled = 1
        self.loop_depth = 0
        self.node: Node | None = None
        """The node being planned."""

    def empty(self, shape: Sequence[int], dtype: ElementType, order: Sequence[int] | None = None) -> View:
        """A new temporary. `order` lists its axes from the outermost in memory to the innermost."""
        shape = tuple(shape)
        require(is_native(dtype) and is_addressable(shape, dtype))
        return View(Buffer(product((*shape, dtype.itemsize, self._enabled))), dtype, shape, dense_strides(shape, order))

    def table(self, compute: Callable[..., Array], sizes: Ints, shape: Ints, dtype: ElementType) -> View:
        """What `compute(*sizes)` gives, in Python and anew for each shape. It is for what is hard to repeat exactly."""

        def checked(*numbers: int) -> Array:
            array = np.ascontiguousarray(compute(*numbers[len(shape) :]), dtype)
            assert array.shape == numbers[: len(shape)]
            return array

        view = self.empty(shape, dtype)
        view.buffer.table = Table(checked, (*shape, *sizes))
        return view

    def tasks(self, items: int, cycles: int) -> int:
        """Into how many tasks to cut `items` that take about `cycles` in all. No items make no task."""
        return _tasks(items, cycles, self.threads)

    def launch(self, call: KernelCall, tasks: int = 1) -> Command:
        """Have the replay run a kernel once for each task, in any order and on any threads."""
        require(len(call.words) <= MAX_WORDS and tasks <= MAX_TASKS)
        command = Command(call, tasks * self._enabled, self.node)
        if bounds(command.tasks)[1] > 0:
            self.commands.append(command)
        return command

    @contextlib.contextmanager
    def only_if(self, flag: int) -> Iterator[None]:
        """What is launched inside runs only where a size is 1, and not where it is 0. Unlike `if`, this is no guard."""
        outer, self._enabled = self._enabled, self._enabled * flag
        try:
            yield
        finally:
            self._enabled = outer

    def recent(self) -> list[Command]:
        """The commands that may still be cancelled, the last one first."""
        latest = self.commands[: -_RECENT - 1 : -1]
        return list(itertools.takewhile(lambda command: type(command) is not LoopMark, latest))

    def run_now(self, call: KernelCall, tasks: int = 1) -> None:
        """Run a kernel whose views are all known, without holding on to them."""
        arrays = {word.buffer: word.buffer.array() for word in call.words if type(word) is View}
        words = [arrays[word.buffer].ctypes.data + word.offset if type(word) is View else word for word in call.words]
        require(Program(self.engine, [Command(KernelCall(call.address, words), tasks, self.node)], ()).run())

    def once(self, source: View, purpose: Hashable, compute: Callable[[], _T]) -> _T:
        """Compute something from a known view, such as a packed form. For a constant, all recordings share it.

        Recordings may slice a constant in ever new ways. Once its cache is full, a result belongs to the recording,
        and is freed with that.
        """
        buffer, key = source.buffer, (purpose, source.dtype, *map(int, (source.offset, *source.shape, *source.strides)))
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

    def sizes(self, source: View | Sequence[int] | None) -> list[int]:
        """The elements of a short integer input, of the attribute that stands for it, or none of either."""
        if isinstance(source, View):
            require(source.dtype.kind in "ib")
            return self.elements(source)
        return list(source or ())

    def integers(self, source: View | Sequence[int] | None) -> list[int]:
        """Like `sizes`, but none is symbolic: other values take another recording. It is for axes and the like."""
        return list(map(int, self.sizes(source)))

    def read(self, view: View) -> Array:
        """Like `integers`, as an array of any type."""
        if view.is_known:
            return view.numpy()
        bits = np.array(list(map(int, self.elements(view))), f"i{view.dtype.itemsize}")
        return bits.view(view.dtype).reshape(view.shape)

    @abc.abstractmethod
    def elements(self, view: View) -> list[int]:
        """The bits of each element of a short view, as signed integers that may be symbolic.

        Those of an input become symbols. Anything computed natively ends the segment before this node, and is an input
        of the next. So ask only for what decides shapes or control flow.
        """

    @property
    @abc.abstractmethod
    def step(self) -> Step:
        """The NumPy kernel of the node being planned."""

    @abc.abstractmethod
    def result(self, output: int | None, shape: Ints, dtype: ElementType, order: Ints | None) -> tuple[View, bool]:
        """Like `empty`, for an output of the node that may be a cache, and whether that holds the past already.

        What goes to the user is in their own buffer or in row-major order, so that it is not copied again.
        """

    @abc.abstractmethod
    def view_of(self, value: Value) -> View:
        """A constant, or what a body captures."""

    @abc.abstractmethod
    def inline(self, body: Graph, arguments: Sequence[View | None]) -> list[Any]:
        """Plan a body in place, and return its outputs. If a node in it declines, so does the one that holds it."""
