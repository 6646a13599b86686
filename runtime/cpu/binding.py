"""Binds a program to the sizes of a run: one native call evaluates them, checks the guards and patches the words."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import F32, I32, I64, U8, Builder, Pointer, Val, native
from graphopt.runtime.cpu.sizes import HIGHEST, LOWEST, Op, Symbolic, plain

_ENTRY_WORDS = 7


class Relocations:
    """Words of which some are symbolic, as a template and the steps that complete a copy of it.

    The template ends in a slot for each symbol, each constant and each entry that a patch or a guard needs.
    """

    def __init__(
        self,
        words: Sequence[int],
        packed: Sequence[tuple[int, int]],
        symbols: Sequence[Symbolic],
        entries: Sequence[Symbolic],
    ) -> None:
        """`packed` are more sizes, each with its place in bytes. In that order, each overwrites 8 bytes."""
        words = list(map(plain, words))
        patches: list[tuple[int, int]] = [(8 * at, word) for at, word in enumerate(words) if type(word) is Symbolic]
        patches += [(place, plain(size)) for place, size in packed]
        self._symbols = slice(len(words), len(words) + len(symbols))
        template = [0 if type(word) is Symbolic else word for word in (*words, *symbols)]
        slots: dict[int, int] = {symbol: slot for slot, symbol in enumerate(symbols, len(words))}

        def slot_of(size: int) -> int:
            if size not in slots:
                slots[size] = len(template)
                template.append(0 if type(size) is Symbolic else size)
            return slots[size]

        needed = _needed(entries, [size for _, size in patches])
        steps = [len(needed), len(patches)]
        for entry in needed:
            operands = map(slot_of, (*entry.operands, 0, 0, 0)[:3])
            steps += entry.op, slot_of(entry), *operands, max(entry.lower, LOWEST), min(entry.upper, HIGHEST)
        for place, size in patches:
            steps += place, slot_of(size)
        self.template: Array = np.array(template, np.int64)
        self._steps = np.array(steps, np.int64)
        self._address: int = self._steps.ctypes.data
        self._evaluate = _evaluator()

    def apply(self, words: Array, address: int, values: Sequence[int]) -> bool:
        """Complete a copy of the template for these values of the symbols. If a guard fails, nothing is patched."""
        words[self._symbols] = values
        return not self._evaluate(self._address, address)


def _needed(entries: Sequence[Symbolic], roots: Sequence[int]) -> list[Symbolic]:
    wanted = {root.number for root in roots if type(root) is Symbolic}
    for entry in reversed(entries):
        if entry.is_guarded or entry.number in wanted:
            wanted.update(size.number for size in (entry, *entry.operands) if type(size) is Symbolic)
    return [entry for entry in entries if entry.number in wanted]


@functools.cache
def _evaluator() -> Callable[[int, int], int]:
    """It keeps the GIL, which takes longer to get back than the call does."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(evaluate().address)


@native
def evaluate(k: Builder) -> None:
    """Called as `evaluate(steps, words)`. It fails where an entry overflows or leaves its bounds.

    An entry is: its operation, its slot, the slots of three operands, and its bounds. A patch is a byte and a slot.
    """
    words, first = k.context, k.arguments + 2
    entry_words, result = k.arguments[0] * _ENTRY_WORDS, k.var(k.index(0))
    for position in k.range(0, entry_words, _ENTRY_WORDS):
        op, slot, *operands, lower, upper = (first[position + field] for field in range(_ENTRY_WORDS))
        own, a, b, c = (words[index] for index in (slot, *operands))
        for case in k.cases(op, map(int, Op)):
            result.value = own if case == Op.SYMBOL else _apply(k, Op(case), a, b, c)
        k.require((result.value >= lower) & (result.value <= upper))
        words[slot] = result.value
    patches: Pointer = first + entry_words
    for position in k.range(0, 2 * k.arguments[1], 2):
        (words.as_type(U8) + patches[position]).as_type(I64).store(words[patches[position + 1]])


def _apply(k: Builder, op: Op, a: Val, b: Val, c: Val) -> Val:
    match op:
        case Op.ADD | Op.SUBTRACT | Op.MULTIPLY:
            result, overflows = k.checked(op.name[:3].lower(), a, b)
            k.require(~overflows)
            return result
        case Op.DIVIDE | Op.MODULO:
            k.require(b.ne(0) & (b.ne(-1) | a.ne(LOWEST)))
            rounds_down = ((a % b).ne(0) & ((a ^ b) < 0)).to(I64)
            return a // b - rounds_down if op is Op.DIVIDE else a % b + rounds_down * b
        case Op.LEAST | Op.MOST:
            return k.min(a, b) if op is Op.LEAST else k.max(a, b)
        case Op.LESS | Op.EQUAL:
            return (a < b if op is Op.LESS else a.eq(b)).to(I64)
        case Op.SELECT:
            return k.select(a.ne(0), b, c)
        case Op.FLOAT:
            return a.to(F32).bits_as(I32).to(I64)
    product = a.to(F32) * b.to(I32).bits_as(F32)
    k.require((product >= 0) & (product < 2.0**63))
    return product.to(I64)
