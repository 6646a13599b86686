"""float16 and bfloat16 to and from float32. Without the instructions, LLVM would call a library that we do not load."""

from __future__ import annotations

import numpy as np

from graphopt.runtime.cpu.codegen.target import CPUTarget
from graphopt.runtime.cpu.codegen.values import F32, U32, ElementType, Val

U16: ElementType = np.dtype(np.uint16)
_F16: ElementType = np.dtype(np.float16)


def _converts(target: CPUTarget) -> bool:
    return target.is_arm or "f16c" in target.features


def from_bfloat16(bits: Val) -> Val:
    return (bits.to(U32) << 16).bits_as(F32)


def to_bfloat16(x: Val) -> Val:
    """The bits of the nearest, with ties to even."""
    bits = x.bits_as(U32)
    nearest = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return x.k.select(x.ne(x), (bits >> 16) | 0x40, nearest).to(U16)


def from_float16(bits: Val) -> Val:
    k = bits.k
    if _converts(k.target):
        return bits.bits_as(_F16).to(F32)
    wide = bits.to(U32)
    moved = (wide & 0x7FFF) << 13
    size = k.select(moved >= 0x7C00 << 13, moved | 0x7F800000, (moved.bits_as(F32) * 2.0**112).bits_as(U32))
    return (size | (wide & 0x8000) << 16).bits_as(F32)


def to_float16(x: Val) -> Val:
    """The bits of the nearest, with ties to even."""
    k = x.k
    if _converts(k.target):
        return x.to(_F16).bits_as(U16)
    bits = x.bits_as(U32)
    size = bits & 0x7FFFFFFF
    normal = (size - (112 << 23) + ((size >> 13) & 1) + 0xFFF) >> 13
    subnormal = (size.bits_as(F32) + 0.5).bits_as(U32) - (126 << 23)  # whose last place is that of the smallest half
    finite = k.min(k.select(size < 113 << 23, subnormal, normal), 0x7C00)
    return (k.select(x.ne(x), 0x7E00, finite) | (bits >> 16) & 0x8000).to(U16)
