"""Casts that do nothing, or can be joined."""

from graphopt.ir import DType, Value
from graphopt.passes.common.dtypes import holds_all_of, is_plain
from graphopt.rewrite import Match, Ops, P, require, rule

x, like = P.var("x"), P.var("like")
cast = P.Cast(x)
recast = P.Cast(cast)


@rule(cast)
def remove_idle_cast(m: Match, op: Ops) -> Value:
    """Remove a Cast to the type that its input has."""
    require(m[x].dtype == m[cast].to, "it changes the type")
    return m[x]


@rule(recast, shared=True)
def merge_casts(m: Match, op: Ops) -> Value:
    """Skip a lossless Cast that is followed by another Cast."""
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
