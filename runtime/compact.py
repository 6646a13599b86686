"""A constant matrix whose elements take fewer than 32 bits, as a file stores it. Each device repacks it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import Array


class Blocked(NamedTuple):
    """Weights `(code - zero point) * scale`. Each array has a row for each column of a product's right operand."""

    codes: Array
    """Bytes of unsigned numbers, with the low bits first. A row may end in padding."""
    scales: Array
    """Finite floats, one for each block."""
    zeros: Array | None
    """One byte for each block. Without them, the zero point is the middle of the range."""
    bits: int
    block: int
    depth: int


def split_bytes(packed: Array, bits: int) -> Array:
    """A byte for each number in the rows of a matrix."""
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(*packed.shape[:-1], -1)


def join_bytes(codes: Array, bits: int) -> Array:
    """The reverse of `split_bytes`, with zeros to fill up a row's last byte."""
    step = 8 // bits
    packed = codes[:, ::step].copy(order="K")
    for place in range(1, step):
        field = codes[:, place::step]
        packed[:, : field.shape[1]] |= field << (place * bits)
    return packed
