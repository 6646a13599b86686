"""Casts that do nothing, or can be joined."""

from graphopt.ir import DType, Value
from graphopt.rewrite import Match, Ops, P, require, rule

_SIGNIFICAND_BITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT: 24, DType.DOUBLE: 53}

x, like = P.var("x"), P.var("like")
cast = P.Cast(x)
recast = P.Cast(cast)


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


@rule(cast)
def remove_idle_cast(m: Match, op: Ops) -> Value:
    """Bypass a Cast to the type that its input has."""
    require(m[x].dtype == m[cast].to, "it changes the type")
    return m[x]


@rule(recast, shared=True)
def merge_casts(m: Match, op: Ops) -> Value:
    """Skip a Cast that loses nothing, on the way to another."""
    first, middle, last = m[x].dtype, DType(m[cast].to), DType(m[recast].to)
    require(is_plain(last), "the last type has rules of its own")
    require(holds_all_of(middle, first), "the first Cast may lose something")
    if first.is_integer and middle.is_float and last.is_integer:
        require(holds_all_of(last, first), "a float that is out of range does not wrap as an integer does")
    return m[x] if first is last else op.Cast(m[x], to=last)


cast_like = P.CastLike(x, like)


@rule(cast_like)
def resolve_cast_like(m: Match, op: Ops) -> Value:
    """A CastLike whose type is known is a Cast, and needs no second operand."""
    require(m[like].dtype, "the type is not known")
    return op.Cast(m[x], to=m[like].dtype, **m.root.attributes)


RULES = [remove_idle_cast, merge_casts, resolve_cast_like]
