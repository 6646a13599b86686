"""Sequences, which are lists, and optionals, which are None when empty. A list is never changed in place."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import along, integers
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


def _place(position: Array, length: int, *, may_be_end: bool = False) -> int:
    index: int = position.item()
    if not -length <= index < length + may_be_end:
        raise IndexError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


@KERNELS.add("SequenceEmpty", since=11)
def sequence_empty(xp: Namespace) -> list[Array]:
    return []


@KERNELS.add("SequenceConstruct", since=11)
def sequence_construct(xp: Namespace, *tensors: Array) -> list[Array]:
    return list(tensors)


@KERNELS.add("SequenceLength", since=11, host_outputs=(0,))
def sequence_length(xp: Namespace, sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@KERNELS.add("SequenceAt", since=11, host_inputs=(1,))
def sequence_at(xp: Namespace, sequence: list[Array], position: Array) -> Array:
    return sequence[_place(position, len(sequence))]


@KERNELS.add("SequenceInsert", since=11, host_inputs=(2,))
def sequence_insert(xp: Namespace, sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
    if sequence and sequence[0].dtype != tensor.dtype:
        raise ValueError(f"a tensor of {tensor.dtype} cannot join a sequence of {sequence[0].dtype}")
    result = list(sequence)
    result.insert(len(sequence) if position is None else _place(position, len(sequence), may_be_end=True), tensor)
    return result


@KERNELS.add("SequenceErase", since=11, host_inputs=(1,))
def sequence_erase(xp: Namespace, sequence: list[Array], position: Array | None = None) -> list[Array]:
    index = _place(np.array(-1) if position is None else position, len(sequence))
    return sequence[:index] + sequence[index + 1 :]


@KERNELS.add("SplitToSequence", since=11, host_inputs=(1,))
def split_to_sequence(xp: Namespace, x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    """The standard ignores `keepdims` beside any `split`. PyTorch's `unbind` needs it heeded beside a scalar one."""
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if split is None:
        return [x[along(axis, slice(i, i + 1) if keepdims else i)] for i in range(size)]
    lengths = integers(split)
    if split.ndim == 0:
        if lengths[0] < 1:
            raise ValueError(f"the split {lengths[0]} is not positive")
        bounds = [*range(0, size, lengths[0]), size]
    elif sum(lengths) != size or min(lengths, default=0) < 0:
        raise ValueError(f"an axis of {size} cannot be split into {lengths}")
    else:
        bounds = [0, *itertools.accumulate(lengths)]
    pieces = [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]
    return pieces if keepdims or split.ndim else [piece.squeeze(axis) for piece in pieces]


@KERNELS.add("ConcatFromSequence", since=11)
def concat_from_sequence(xp: Namespace, sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    axis = normalize_axis(axis, sequence[0].ndim + bool(new_axis))
    joined: Array = (xp.stack if new_axis else xp.concatenate)(sequence, axis=axis)
    return joined


@KERNELS.add("Optional", since=15)
def optional(element: Any = None) -> Any:
    return element


@KERNELS.add("OptionalHasElement", since=15)
def optional_has_element(element: Any = None) -> Array:
    return np.array(element is not None)


@KERNELS.add("OptionalGetElement", since=15)
def optional_get_element(element: Any) -> Any:
    if element is None:
        raise ValueError("the optional is empty")
    return element
