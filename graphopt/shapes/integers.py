"""Overflow checks for symbolic values stored in fixed-width integer tensors."""

import functools

from graphopt.ir import Dim, DType, Expr
from graphopt.ir.dims import lower_bound, upper_bound

_EXTRA_BITS_FOR_A_PRODUCT = 5


@functools.cache
def limits(dtype: DType) -> tuple[int, int]:
    if dtype is DType.BOOL:
        return 0, 1
    return (0, (1 << dtype.bits) - 1) if dtype.is_unsigned else (-(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1)


def stored(item: Dim | None, dtype: DType) -> Dim | None:
    """What a tensor holds when `item` is put in it: a number wraps around, an expression that could is lost."""
    if item is None or dtype is DType.BOOL:
        return item
    if isinstance(item, Expr):
        return item if fits(item, dtype) else None
    low, high = limits(dtype)
    return item if low <= item <= high else (item - low) % (high - low + 1) + low


@functools.lru_cache(maxsize=4096)
def fits(dim: Expr, dtype: DType) -> bool:
    """Ordinary arithmetic on sizes is assumed not to overflow 32 or 64 bits. Anything else must be proved to fit."""
    low, high = limits(dtype)
    if lower_bound(dim) >= low and upper_bound(dim) <= high:
        return True
    if dtype.bits < 32 or (dtype.is_unsigned and lower_bound(dim) < 0):
        return False
    return (
        all(symbol.lower >= 0 for symbol in dim.symbols)
        and abs(dim.constant) <= high // 2
        and all(_is_everyday(len(atoms), abs(factor), dtype.bits) for atoms, factor in dim.terms)
    )


def _is_everyday(degree: int, factor: int, bits: int) -> bool:
    """Whether `factor` times a product of `degree` sizes leaves those sizes room to grow."""
    room = bits // 2 if degree == 1 else bits // 2 + _EXTRA_BITS_FOR_A_PRODUCT
    return degree <= bits // 8 and factor <= 1 << (bits - room)
