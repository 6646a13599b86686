"""Numbers of 2, 4 or 8 bits, packed into bytes with the low bits first."""

import numpy as np

from graphopt.ir import Array, Value
from graphopt.rewrite import Ops, known, require


def require_bits(bits: int) -> None:
    require(bits in (2, 4, 8), f"bits={bits} is not implemented")


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def fields_of_bytes(bits: int) -> Array:
    """For each of the 256 bytes, a row of the numbers in it."""
    return (np.arange(256, dtype=np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)


def truncated(op: Ops, x: Value, axis: int, size: int) -> Value:
    """Without the padding at the end of an axis."""
    return x if known(x.shape)[axis] == size else op.Slice(x, starts=[0], ends=[size], axes=[axis])
