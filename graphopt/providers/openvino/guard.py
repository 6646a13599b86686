"""Tells the feeds that OpenVINO would get wrong, or that would corrupt its memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt import GraphoptError, Model, Value, infer_shapes
from graphopt.ir import Expr, dims
from graphopt.providers.openvino.support import LARGEST_INTEGER


class Guard:
    """Safe feeds are finite, have small integers and valid ids, and make no tensor of the region empty."""

    def __init__(self, model: Model) -> None:
        graph = infer_shapes(model.copy()).graph
        self._bounds = [_bound(value) for value in graph.inputs]
        self._symbols = {
            size: (slot, axis)
            for slot, value in enumerate(graph.inputs)
            for axis, size in enumerate(value.shape or ())
            if isinstance(size, Expr) and dims.symbols_of([size]) == (size,)
        }
        sizes = {size for value in graph.values() for size in value.shape or () if isinstance(size, Expr)}
        self._sizes = [size for size in sizes if self._symbols.keys() >= set(dims.symbols_of([size]))]
        self._is_filled = functools.lru_cache(maxsize=1024)(functools.partial(_is_filled, self._symbols, self._sizes))

    def is_safe(self, inputs: Sequence[np.ndarray[Any, Any]]) -> bool:
        if not self._is_filled(*[array.shape for array in inputs]):
            return False
        for array, bound in zip(inputs, self._bounds, strict=True):
            if array.dtype.kind == "i" and not (array.min() >= -bound and array.max() < bound):
                return False
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                return False
        return True


def _bound(value: Value) -> int:
    """For an index out of range OpenVINO's Gather gives zeros, where the CPU names the mistake."""
    gathers = [user for user in value.users if user.op == "Gather" and user.input(1) is value]
    sizes = [shape[node.get("axis")] for node in gathers if (shape := node.operands[0].shape)]
    return min([LARGEST_INTEGER, *(size for size in sizes if isinstance(size, int))])


def _is_filled(symbols: dict[Expr, tuple[int, int]], sizes: Sequence[Expr], *shapes: tuple[int, ...]) -> bool:
    if any(0 in shape for shape in shapes):
        return False
    given = {symbol: shapes[slot][axis] for symbol, (slot, axis) in symbols.items()}
    try:
        return all(dims.evaluate(size, given) > 0 for size in sizes)
    except (ArithmeticError, GraphoptError):  # a size is divided by zero
        return False
