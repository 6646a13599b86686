"""How GroupQueryAttention's cache holds a number: as it is, or as a multiple of a scale in 8 or 4 bits."""

from typing import NamedTuple

import numpy as np

from graphopt.ir import DType, Value
from graphopt.ops.microsoft.bit_fields import fields_of_bytes
from graphopt.rewrite import Ops, known, require

_STORAGE = {8: DType.INT8, 4: DType.UINT8}
_NIBBLE_ZERO = 8


class CacheCode(NamedTuple):
    scale: Value | None
    """It broadcasts over (batch, heads, length, size). None if the cache is not quantized."""
    bits: int

    def encoded(self, op: Ops, x: Value) -> Value:
        if self.scale is None:
            return x
        half = 2.0 ** (self.bits - 1)
        codes = op.Clip(op.Round(op.Div(op.Cast(x, to=DType.FLOAT), self.scale)), -half, half - 1)
        if self.bits == 4:
            low, high = (op.Slice(codes, [first], [np.iinfo(np.int64).max], [3], [2]) for first in (0, 1))
            codes = op.Add(op.Add(low, op.Mul(high, 16.0)), 17.0 * _NIBBLE_ZERO)
        return op.Cast(codes, to=_STORAGE[self.bits])

    def decoded(self, op: Ops, cache: Value, dtype: DType) -> Value:
        if self.scale is None:
            return cache
        if self.bits == 4:
            pairs = op.constant(fields_of_bytes(4).astype(np.float32) - _NIBBLE_ZERO)
            codes = op.Reshape(op.Gather(pairs, op.Cast(cache, to=DType.INT32)), [0, 0, 0, -1])
        else:
            codes = op.Cast(cache, to=DType.FLOAT)
        return op.Cast(op.Mul(codes, self.scale), to=dtype)


def cache_code(op: Ops, past: Value | None, mode: str, scale: Value | None, bits: int, heads: int) -> CacheCode:
    """From the attributes and inputs for the keys, or those for the values."""
    if mode == "NONE":
        require(not bits, "kv_cache_bit_width needs a quantized cache")
        return CacheCode(None, 0)
    require(mode in ("PER_TENSOR", "PER_CHANNEL"), f"quant_type={mode} is not implemented")
    stored = known(past, "the past of a quantized cache").dtype
    require(stored is not DType.FLOAT8E4M3FN, "a cache of 8-bit floats is not implemented")
    require(stored is _STORAGE.get(bits), f"a cache of {stored} does not go with kv_cache_bit_width={bits}")
    shape = [1] if mode == "PER_TENSOR" else [heads, 1, -1]
    return CacheCode(op.Reshape(known(scale, "the scale of a quantized cache"), shape), bits)
