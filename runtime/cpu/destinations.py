"""In-place KV cache: writes it straight to the caller's buffer, which may already hold the past."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ir.traits import Trait
from graphopt.runtime.executor.plan import Plan
from graphopt.runtime.strides import Ints

_EXTENDING = {"Concat": {0: 0}, "Attention": {1: 4, 2: 5}}
_OVERWRITING = {"TensorScatter": {0: 0}, "ScatterND": {0: 0}, "graphopt.cpu::Append": {0: 0}}
"""By operator and output: the input of which that is a copy, with more elements or with some changed."""

_ABSENT = np.empty(0, bool)

_Layout = tuple[np.dtype[Any], Ints, Ints]
"""An array's type, shape and strides. A decoder's caches all have one or two, so what follows from it is memoized."""


class Destinations:
    """Each such output of a plan has two more slots in the frame: for a buffer apart, and for one that holds the past.

    An empty array stands for no buffer, so that guards tell the cases apart as they do any inputs.
    """

    def __init__(self, plan: Plan) -> None:
        self.slots: dict[Value, int] = {}
        self._inputs = slice(1, 1 + len(plan.inputs))
        self._caches: list[tuple[int, int, int | None]] = []
        inputs = {value: index for index, value in enumerate(plan.inputs)}
        for index, value in enumerate(plan.outputs):
            node = value.producer
            if node is None or value in self.slots or value in inputs:
                continue
            source = (_EXTENDING | _OVERWRITING).get(node.op, {}).get(node.outputs.index(value))
            if source is not None:
                slot = self.slots[value] = plan.slot_count + 2 * len(self.slots)
                past = node.input(source)
                may_share = past in inputs and (node.op in _EXTENDING or _reads_alone(node, past))
                self._caches.append((index, slot, inputs[past] if past and may_share else None))
        self.blank = [_ABSENT] * (2 * len(self.slots))

    def offer(self, buffers: Sequence[Any], frame: list[Any]) -> None:
        """Put those buffers into the frame that native code can write without changing what anything else sees."""
        if not self._caches:
            return
        inputs = frame[self._inputs]
        if any(type(x) is list for x in inputs):  # whose arrays might lie anywhere
            return
        arrays = [*inputs, *buffers]
        layouts = {i: (x.dtype, x.shape, x.strides) for i, x in enumerate(arrays) if type(x) is np.ndarray and x.size}
        spans = {}
        for index, layout in layouts.items():
            address, (low, high) = arrays[index].ctypes.data, _extent(layout)
            spans[index] = address + low, address + high
        groups = _overlapping(spans)
        for index, slot, past in self._caches:
            own, buffer = len(inputs) + index, buffers[index]
            if own not in spans or not buffer.flags.writeable or not _is_forwards(layouts[own]):
                continue
            # NumPy gets it read-only, as it does a feed, so that a result that is a view of it shows as much.
            offered = buffer.view()
            offered.setflags(write=False)
            if groups[own] == {own}:
                frame[slot] = offered
            elif past is not None and groups[own] == {own, past} and spans[own][0] == spans[past][0]:
                frame[slot + 1] = offered if _is_laid_out_alike(layouts[own], layouts[past]) else _ABSENT

    def claim(self, buffers: Sequence[Any], frame: list[Any], results: list[Any]) -> None:
        """Put each buffer that has been filled in its result's place."""
        for index, slot, _ in self._caches:
            if results[index] is frame[slot] or results[index] is frame[slot + 1]:
                results[index] = buffers[index]


def _reads_alone(node: Node, past: Value) -> bool:
    """Then nothing sees the change, and the node gives the same if a failed run is repeated with NumPy."""
    return node.inputs.count(past) == 1 and all(user is node or Trait.MEASURING in user.traits for user in past.users)


def _overlapping(spans: dict[int, tuple[int, int]]) -> dict[int, set[int]]:
    """For each span, those that it is joined to by overlaps."""
    groups: dict[int, set[int]] = {}
    group: set[int] = set()
    reach = 0
    for index in sorted(spans, key=spans.__getitem__):
        start, end = spans[index]
        group, reach = group if start < reach else set(), max(reach, end)
        group.add(index)
        groups[index] = group
    return groups


@functools.lru_cache(maxsize=16)
def _extent(layout: _Layout) -> tuple[int, int]:
    """The bytes that the elements lie between, counted from the first element."""
    dtype, shape, strides = layout
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + dtype.itemsize


@functools.lru_cache(maxsize=16)
def _is_forwards(layout: _Layout) -> bool:
    """And with no two elements in one place."""
    dtype, shape, strides = layout
    axes = sorted([(stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1])
    pairs = itertools.pairwise([(dtype.itemsize, 1), *axes])
    return all(stride * size <= outer for (stride, size), (outer, _) in pairs)


@functools.lru_cache(maxsize=16)
def _is_laid_out_alike(buffer: _Layout, past: _Layout) -> bool:
    if (buffer[0], len(buffer[1])) != (past[0], len(past[1])):
        return False
    axes = zip(*past[1:], *buffer[1:], strict=True)
    return all(size <= room and (size == 1 or stride == step) for size, stride, room, step in axes)
