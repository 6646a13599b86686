"""Indices: reading them, making subscripts of them, and refusing those out of range."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.registry import Namespace

Ints: TypeAlias = tuple[int, ...]
"""Axes, sizes, or an attribute that lists integers."""


def integers(numbers: Array | Sequence[int] | None) -> list[int]:
    """A host input, or the attribute that held it in older opsets, as a list. An omitted one is empty."""
    if isinstance(numbers, np.ndarray):
        return numbers.tolist() if numbers.ndim == 1 else numbers.ravel().tolist()
    return [] if numbers is None else list(numbers)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one non-negative axis. Its result is an array even at rank 0."""
    return (slice(None),) * axis + (index, ...)


def check_indices(xp: Namespace, indices: Array, size: int) -> None:
    """Refuse an index outside [-size, size). A device's library may offer a check that does not stall its stream."""
    if xp is not np:
        if hasattr(xp, "check_indices"):
            xp.check_indices(indices, size)
    elif indices.size:
        for index in (indices.min(), indices.max()):
            if not -size <= int(index) < size:
                raise IndexError(f"index {index} is out of range for size {size}")
