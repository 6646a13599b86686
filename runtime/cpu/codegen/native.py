"""The `@native` decorator, and how arguments travel from Python into a kernel."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.runtime.cpu.codegen import compiler
from graphopt.runtime.cpu.codegen.builder import Builder, Callee
from graphopt.runtime.cpu.codegen.values import F64, ElementType


class Deferred:
    """Base of what a kernel receives as an int, though its value is filled in only when the call is made."""


_INTEGERS = int, Deferred


class Memory:
    """Base of what a kernel receives as a Pointer. Its address is filled in when the call is made."""

    __slots__ = ()
    dtype: ElementType


@dataclass(slots=True)
class KernelCall:
    """Machine code with its arguments, one 64-bit word each. `KernelCall(0, [])` is an absent Callee."""

    address: int
    words: list[Any]


class Native:
    """A kernel that is compiled for each combination of argument types and options that it is called with."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._addresses: dict[Hashable, int] = {}

    def __call__(self, *arguments: Any, **options: Hashable) -> KernelCall:
        """Compile if need be, and bind the arguments. Nothing runs yet."""
        words: list[Any] = []
        variant = _flatten(arguments, words), tuple(options.items())
        if (address := self._addresses.get(variant)) is None:
            function = self._function
            description = f"{function.__module__}.{function.__qualname__}{variant!r}"
            address = compiler.address_of(description, function.__code__.co_filename, lambda k: self.write(k, variant))
            self._addresses[variant] = address
        return KernelCall(address, words)

    def write(self, k: Builder, variant: Any) -> None:
        kinds, options = variant
        self._function(k, *_receive(k, kinds, iter(range(1 << 30))), **dict(options))

    @property
    def variants(self) -> list[Hashable]:
        """Those in use so far."""
        return list(self._addresses)


def native(function: Callable[..., None]) -> Native:
    """Make a kernel of a function that writes it, through the Builder in its first parameter.

    Positional parameters are known at run time. An int arrives as a Val of int64, a float as a Val of float64, a View
    as a Pointer of its type, None as None, a tuple or a named tuple as the same of these, and a Call as a Callee.
    Sizes belong here. Only the last parameter may take Calls of any length without being compiled for each.

    Keyword-only parameters are compiled in. They are immutable, and two that compare equal or have the same `repr`
    must mean the same code: so no floats (0.0 equals -0.0), and never any text from a model.
    """
    return Native(function)


def _flatten(items: tuple[Any, ...], words: list[Any]) -> tuple[Any, ...]:
    kinds: list[Any] = [type(items)]
    for item in items:
        if isinstance(item, _INTEGERS):
            words.append(item)
            kinds.append("int")
        elif type(item) is tuple and all(isinstance(part, _INTEGERS) for part in item):
            words += item
            kinds.append(len(item))
        elif isinstance(item, Memory):
            words.append(item)
            kinds.append(item.dtype)
        elif isinstance(item, tuple):
            kinds.append(_flatten(item, words))
        elif item is None:
            kinds.append("none")
        elif isinstance(item, float | np.floating):
            words += struct.unpack("q", struct.pack("d", item))
            kinds.append("float")
        elif isinstance(item, KernelCall):
            words += item.address, *item.words
            kinds.append("call" if item is items[-1] else f"call{len(item.words)}")
        else:
            words.append(item.__index__())
            kinds.append("int")
    return tuple(kinds)


def _receive(k: Builder, kind: Any, positions: Iterator[int]) -> Any:
    if isinstance(kind, tuple):
        container, *kinds = kind
        items = [_receive(k, inner, positions) for inner in kinds]
        return tuple(items) if container is tuple else container(*items)
    if isinstance(kind, int):
        return tuple(k.arguments[next(positions)] for _ in range(kind))
    if isinstance(kind, np.dtype):
        return k.pointer(k.arguments[next(positions)], kind)
    if kind == "none":
        return None
    word = k.arguments[position := next(positions)]
    if kind.startswith("call"):
        for _ in range(int(kind.removeprefix("call") or 0)):
            next(positions)
        return Callee(word, k.arguments + (position + 1))
    return word.bits_as(F64) if kind == "float" else word
