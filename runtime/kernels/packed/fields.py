"""Reading the fields of quantized blocks. Every array here has one row for each block."""

from __future__ import annotations

import numpy as np

from graphopt.ir.dtype import Array


def numbers(data: Array, dtype: str) -> Array:
    """Bytes as little-endian numbers: float32 for a float type, and otherwise wide integers."""
    stored = np.ascontiguousarray(data).view(f"<{dtype}")
    return stored.astype(np.float32 if stored.dtype.kind == "f" else np.int64)


def half(blocks: Array, offset: int = 0) -> Array:
    return numbers(blocks[:, offset : offset + 2], "f2")


def fields(words: Array, bits: int, count: int = 0, *, run: int = 1) -> Array:
    """Cut words into `count` fields each (as many as fill a byte, by default), the lowest first.

    Each `run` of words gives the first field of all its words, then the second of all, and so on.
    """
    shifts = np.arange(count or 8 // bits, dtype=words.dtype)[:, None] * bits
    cut: Array = words.reshape(len(words), -1, 1, run) >> shifts & (1 << bits) - 1
    return cut.reshape(len(words), -1).astype(np.int16)


def scaled(scale: Array, factors: Array, codes: Array) -> Array:
    """`scale * factor * code`, where each of a block's factors serves an equal share of its codes."""
    shares = codes.reshape(len(codes), factors.shape[1], -1).astype(np.float32)
    product: Array = (scale * factors.astype(np.float32))[..., None] * shares
    return product.reshape(len(codes), -1)
