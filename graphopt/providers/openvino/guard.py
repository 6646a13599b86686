"""Detects the feeds that OpenVINO would get wrong, or that would corrupt its memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt import GraphoptError, Model, Value, infer_shapes
from graphopt.ir import Dim, Expr, dims
from graphopt.providers.openvino.support import LARGEST_INTEGER


class Guard:
    """Safe feeds are finite, have small integers and valid indices, and make no tensor of the region empty."""

    def __init__(self, model: Model) -> None:
        self._bounds = functools.lru_cache(maxsize=1024)(_Sizes(model).bounds)

    def is_safe(self, inputs: Sequence[np.ndarray[Any, Any]]) -> bool:
        bounds = self._bounds(*[array.shape for array in inputs])
        if bounds is None:
            return False
        for array, bound in zip(inputs, bounds, strict=True):
            if array.dtype.kind == "i" and not (array.min() >= -bound and array.max() < bound):
                return False
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                return False
        return True


class _Sizes:
    """Those in a region that follow from the shapes of its inputs."""

    def __init__(self, model: Model) -> None:
        graph = infer_shapes(model.copy()).graph
        self._symbols = {
            size: (slot, axis)
            for slot, value in enumerate(graph.inputs)
            for axis, size in enumerate(value.shape or ())
            if isinstance(size, Expr) and dims.symbols_of([size]) == (size,)
        }
        self._all = set(filter(self._is_known, (size for value in graph.values() for size in value.shape or ())))
        self._indexed = [list(filter(self._is_known, _indexed_by(value))) for value in graph.inputs]

    def bounds(self, *shapes: tuple[int, ...]) -> list[int] | None:
        """What each input's integers must stay below. None if a tensor would be empty."""
        given = {symbol: shapes[slot][axis] for symbol, (slot, axis) in self._symbols.items()}
        try:
            sizes = {size: dims.evaluate(size, given) for size in self._all if isinstance(size, Expr)}
        except (ArithmeticError, GraphoptError):  # a size is divided by zero
            return None
        if any(0 in shape for shape in shapes) or any(size <= 0 for size in sizes.values()):
            return None
        return [min([LARGEST_INTEGER, *(dims.evaluate(size, given) for size in each)]) for each in self._indexed]

    def _is_known(self, size: Dim) -> bool:
        return self._symbols.keys() >= set(dims.symbols_of([size]))


def _indexed_by(value: Value) -> list[Dim]:
    """For an index out of range OpenVINO's Gather gives zeros, where the CPU names the mistake."""
    gathers = [user for user in value.users if user.op == "Gather" and user.input(1) is value]
    return [shape[node.get("axis")] for node in gathers if (shape := node.operands[0].shape)]
