"""From a block of a packed matrix to vectors in registers."""

from __future__ import annotations

from collections.abc import Iterator

from graphopt.ir import DType
from graphopt.runtime.cpu.codegen import F32, I32, U32, Pointer, Val
from graphopt.runtime.cpu.codegen.half_precision import U16, from_bfloat16, from_float16
from graphopt.runtime.cpu.packed_matrix import Format

_LINE = 64


class Block:
    """So many `lanes` of the columns of one block, from `column` on."""

    def __init__(self, form: Format, start: Pointer, lanes: int, column: Val | int = 0) -> None:
        self._form, self._start, self._lanes, self._column = form, start, lanes, column

    def prefetch(self, distance: int) -> None:
        for offset in range(0, self._form.block_bytes, _LINE):
            (self._start + (distance + offset)).prefetch()

    def scales(self) -> Val:
        return self._reals(self._start + self._form.scales_at, 0)

    def zeros(self) -> Val:
        """As int32."""
        if not self._form.has_zeros:
            return self._start.k.constant(2 ** (self._form.bits - 1), I32, self._lanes)
        return (self._start + self._form.zeros_at + self._column).load(self._lanes).to(I32)

    def word(self, index: Val | int) -> Val:
        return (self._start.as_type(U32) + index * self._form.width + self._column).load(self._lanes)

    def rows(self) -> Iterator[tuple[Val | int, Val]]:
        """Each place in the block, with its weights in float32 but for their scales. It writes a loop.

        A code is made part of the mantissa of a float whose exponent gives its lowest bit the value 1. Subtracting that
        power of two and the zero point is exact, and hardly any shift is needed.
        """
        form, k = self._form, self._start.k
        if form.is_half:
            yield from ((place, self._reals(self._start, place * form.width)) for place in range(form.block))
            return
        shifts, zeros = range(0, 16, form.bits), self.zeros().to(F32)
        offsets = [zeros + 2.0 ** (23 - shift) for shift in shifts]
        for index in k.range(0, form.block * form.bits // 32):
            word, first = self.word(index), index * (2 * len(shifts))
            for half, source in enumerate((word, word >> 16)):
                for number, (shift, offset) in enumerate(zip(shifts, offsets, strict=True)):
                    bits = source & (2**form.bits - 1) << shift | (127 + 23 - shift) << 23
                    yield first + (half * len(shifts) + number), bits.bits_as(F32) - offset

    def weights(self) -> Iterator[tuple[Val | int, Val]]:
        """Like `rows`, with the scales."""
        scales = None if self._form.is_half else self.scales()
        return ((place, row if scales is None else row * scales) for place, row in self.rows())

    def _reals(self, start: Pointer, offset: int) -> Val:
        if self._form.real is DType.FLOAT:
            return (start.as_type(F32) + offset + self._column).load(self._lanes)
        bits = (start.as_type(U16) + offset + self._column).load(self._lanes)
        return from_bfloat16(bits) if self._form.real is DType.BFLOAT16 else from_float16(bits)


def byte_planes(word: Val, bits: int) -> list[Val]:
    """A word's codes with a byte for each. `byte_order` tells which they are."""
    return [(word >> shift) & (2**bits - 1) * 0x01010101 for shift in range(0, 8, bits)]


def byte_order(form: Format) -> list[int]:
    """The places in a block, in the order of the bytes of its words' planes."""
    planes = 8 // form.bits
    words = range(0, form.block, 4 * planes)
    return [first + byte * planes + plane for first in words for plane in range(planes) for byte in range(4)]
