"""CuPy as the shared kernels see it: NumPy's results where the two differ, and no hidden uploads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir import Node
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cuda.gpu import DeviceArray, Gpu
from graphopt.runtime.kernels.support import along


class KernelNamespace:
    """One node's array library. Whatever is not defined here is CuPy's own."""

    def __init__(self, gpu: Gpu, node: Node) -> None:
        self._gpu, self._xp = gpu, gpu.xp
        self.check_indices = gpu.index_checker(node)  # by itself, CuPy wraps a bad index around

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._xp, name)
        setattr(self, name, found)
        return found

    def fmod(self, a: DeviceArray, b: Any) -> DeviceArray:
        """CuPy's goes through a double, which cannot hold every integer."""
        xp = self._xp
        if a.dtype.kind not in "iu":
            return xp.fmod(a, b)
        floored = xp.remainder(a, b)
        return xp.where((floored != 0) & ((a < 0) != (b < 0)), floored - b, floored)

    def remainder(self, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        """CuPy's is `a - floor(a / b) * b`, which rounds, and fails on an infinite divisor."""
        xp = self._xp
        if a.dtype.kind in "iu":
            return xp.remainder(a, b)
        truncated = xp.fmod(a, b)
        return xp.where(
            truncated == 0, xp.copysign(0, b), xp.where((truncated < 0) != (b < 0), truncated + b, truncated)
        )

    def asarray(self, x: Any, dtype: Any = None) -> DeviceArray:
        if isinstance(x, np.ndarray | np.generic | list | tuple | int | float):
            return self._gpu.upload(np.asarray(x, dtype))
        return x if dtype is None or x.dtype == dtype else x.astype(dtype)

    def concatenate(self, parts: Sequence[DeviceArray], axis: int = 0) -> DeviceArray:
        """Given several parts, CuPy uploads a table of their addresses, which a recording would not keep."""
        if not self._gpu.is_recording:
            return self._xp.concatenate(parts, axis)
        axis, first, start = normalize_axis(axis, parts[0].ndim), parts[0], 0
        shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        joined = self._gpu.empty(shape, np.result_type(*{part.dtype for part in parts}))
        for part in parts:
            joined[along(axis, slice(start, start + part.shape[axis]))] = part
            start += part.shape[axis]
        return joined

    def stack(self, parts: Sequence[DeviceArray], axis: int = 0) -> DeviceArray:
        return self.concatenate([self._xp.expand_dims(part, axis) for part in parts], axis)
