"""Which element types convert to which without loss."""

from graphopt.ir import DType

_SIGNIFICAND_BITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT: 24, DType.DOUBLE: 53}


def holds_all_of(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is a value of `wide`."""
    if narrow is DType.BOOL:
        return wide is DType.BOOL or wide in _SIGNIFICAND_BITS or (wide.is_integer and wide.bits >= 8)
    if narrow.is_integer:
        magnitude = narrow.bits - (not narrow.is_unsigned)
        if wide.is_integer:
            return (narrow.is_unsigned or not wide.is_unsigned) and magnitude <= wide.bits - (not wide.is_unsigned)
        return magnitude <= _SIGNIFICAND_BITS.get(wide, 0)
    return narrow in _SIGNIFICAND_BITS and (wide is narrow or (wide in _SIGNIFICAND_BITS and wide.bits > narrow.bits))


def is_plain(dtype: DType) -> bool:
    """Whether casts to and from it are simple conversions, with no saturation, rounding mode or text format."""
    return dtype is DType.BOOL or dtype in _SIGNIFICAND_BITS or (dtype.is_integer and dtype.bits >= 8)
