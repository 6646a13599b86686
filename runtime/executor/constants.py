"""The constants that steps read, each loaded once for each device that reads it."""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphopt.ir import Array, Tensor, Value
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.provider import Provider


def stored(value: Value) -> Tensor | None:
    """A value's data, unless it is computed or fed. An initializer that only training replaces counts as constant."""
    return None if value.is_input else value.initializer or value.constant


class Constants:
    def __init__(self, providers: Iterable[Provider]) -> None:
        self._placers = {provider.device: provider for provider in reversed(list(providers))}
        self._placed: dict[tuple[Tensor, Device], Any] = {}

    def place(self, tensor: Tensor, device: Device | None) -> Any:
        key = tensor, CPU if device is None or device.is_host else device
        if key not in self._placed:
            array = resident(tensor)
            self._placed[key] = array if key[1] is CPU else self._placers[key[1]].place_constant(array)
        return self._placed[key]


def resident(tensor: Tensor) -> Array:
    """A tensor as an aligned, read-only array.

    Data inside a model's file is copied: it is seldom aligned, and the file may be overwritten while a session lives.
    Data that starts on a page of its own, as external data does, stays mapped and is read on demand.
    """
    array = tensor.numpy()
    if _is_mapped(array) and array.ctypes.data % mmap.PAGESIZE:
        array = np.empty(array.shape, array.dtype)
        target, start = array.reshape(-1).view(np.uint8), 0
        for chunk in tensor.chunks():  # in pieces, so that the file's pages and the copy are never both resident
            target[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
            start += len(chunk)
    elif not array.flags.aligned:
        array = array.copy()
    array.flags.writeable = False
    return array


def _is_mapped(array: Array) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner.obj if isinstance(owner, memoryview) else owner, mmap.mmap)
