"""Dot products of small integers. Each adds the products of the 32 bits in each lane of `a` and `b` to `total`.

The operands are whole registers of int32. Each function works on any processor, and says where it is quick.
"""

from __future__ import annotations

import functools

from graphopt.runtime.cpu.codegen.pinning import pinned
from graphopt.runtime.cpu.codegen.values import I8, I16, I32, U8, Val

SEVEN_BITS = 64
"""The largest magnitude of a weight of which two products with a uint8 always fit an int16."""


def dot_bytes(total: Val, a: Val, b: Val) -> Val:
    """Four uint8 times four int8. One instruction with VNNI."""
    k = total.k
    if k.target.has_byte_products:
        return pinned(k.call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", total, total, a, b))
    return _widened(total, a.bits_as(U8), b.bits_as(I8))


def dot_small_bytes(total: Val, a: Val, b: Val) -> Val:
    """Four uint8 times four int8 within `SEVEN_BITS`. Three instructions with AVX2, which saturate for any others."""
    k = total.k
    if not k.target.has_pair_products:
        return dot_bytes(total, a, b)
    ones = k.constant(1, I16, 2 * total.lanes)
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[total.lanes]
    return dot_pairs(total, k.call(f"llvm.x86.{name}", ones, a.bits_as(U8), b.bits_as(I8)), ones)


def dot_signed_bytes(total: Val, a: Val, b: Val) -> Val:
    """Four int8 times four int8. One instruction with Arm's dot product extension."""
    k, a, b = total.k, a.bits_as(I8), b.bits_as(I8)
    if k.target.has_signed_byte_products:
        return pinned(k.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total, total, a, b))
    return _widened(total, a, b)


def dot_pairs(total: Val, a: Val, b: Val) -> Val:
    """Two int16 times two int16. Two instructions on x86."""
    k, a, b = total.k, a.bits_as(I16), b.bits_as(I16)
    if not k.target.has_pair_products:
        return _widened(total, a, b)
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.lanes]
    return pinned(total + k.call(f"llvm.x86.{name}", total, a, b))


def _widened(total: Val, a: Val, b: Val) -> Val:
    products = a.to(I32) * b.to(I32)
    together = products.lanes // total.lanes
    parts = (total.k.shuffle(products, products, range(start, products.lanes, together)) for start in range(together))
    return total + functools.reduce(Val.__add__, parts)
