"""Not, Where and comparisons."""

from graphopt.ir import DType, Value
from graphopt.passes.common.dtypes import holds_all_of
from graphopt.rewrite import Match, Ops, P, require, rule

_OPPOSITE = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual", "LessOrEqual": "Greater", "GreaterOrEqual": "Less"}

x, y, z, condition = P.var("x"), P.var("y"), P.var("z"), P.var("condition")
number = P.scalar("number")


@rule(P.Where(P.Not(condition), x, y), shared=True)
def swap_negated_where(m: Match, op: Ops) -> Value:
    """`Where(not c, x, y)` is `Where(c, y, x)`."""
    return op.Where(m[condition], m[y], m[x])


@rule(P.Where(number, x, y) | P.Where(condition, x, x))
def remove_settled_where(m: Match, op: Ops) -> Value:
    """Remove a Where whose condition is constant, or whose two values are the same."""
    return m[x] if number not in m or m.number(number) else m[y]


@rule(P.Where(condition, P.Where(condition, x, z), y) | P.Where(condition, x, P.Where(condition, z, y)), shared=True)
def merge_wheres(m: Match, op: Ops) -> Value:
    """A Where inside another with the same condition has only one live choice."""
    return op.Where(m[condition], m[x], m[y])


@rule(P.Where(condition, 1, 0))
def where_to_cast(m: Match, op: Ops) -> Value:
    """`Where(c, 1, 0)` is a Cast of `c`."""
    dtype = m.root.output.dtype
    require(holds_all_of(dtype, DType.BOOL), "it is not a plain number")
    return m[condition] if dtype is DType.BOOL else op.Cast(m[condition], to=dtype)


comparison = P.op(_OPPOSITE, x, y)


@rule(P.Not(comparison))
def negate_comparison(m: Match, op: Ops) -> Value:
    """`not x < y` is `x >= y`, and so on, for integers. With floats, NaN fails both."""
    require(m[x].dtype.is_integer, "NaN fails a comparison and its opposite")
    return op.node(_OPPOSITE[m[comparison].op], m[x], m[y]).output


strict = P.op({"Less", "Greater"}, x, y)


@rule(P.Or(strict, P.Equal(x, y)))
def merge_comparison_with_equal(m: Match, op: Ops) -> Value:
    """`x < y or x == y` is `x <= y`, and likewise for `>`."""
    return op.node(f"{m[strict].op}OrEqual", m[x], m[y]).output


@rule(P.And(P.Not(x), P.Not(y)) | P.Or(P.Not(x), P.Not(y)))
def join_negations(m: Match, op: Ops) -> Value:
    """De Morgan's laws: `not x and not y` is `not (x or y)`, and the other way round."""
    return op.Not(op.Or(m[x], m[y]) if m.root.op == "And" else op.And(m[x], m[y]))


flag = P.Cast(condition) | condition


@rule(P.Equal(flag, number) | P.Greater(flag, number), shared=True)
def use_flag_directly(m: Match, op: Ops) -> Value:
    """Comparing a boolean, cast or not, with 0 or 1 gives that boolean or its negation."""
    require(m[condition].dtype is DType.BOOL and holds_all_of(m[number].dtype, DType.BOOL), "it is not a flag")
    bound = m.number(number)
    outcomes = (bound == 0, bound == 1) if m.root.op == "Equal" else (bound < 0, bound < 1)
    require(outcomes[0] != outcomes[1], "the outcome is constant")
    return m[condition] if outcomes[1] else op.Not(m[condition])


@rule(P.Not(P.Equal(x, number)))
def nonzero_to_cast(m: Match, op: Ops) -> Value:
    """`not x == 0` is a Cast to bool."""
    require(m.number(number) == 0 and m[x].dtype.bits >= 8, "it is not a test for zero")
    return op.Cast(m[x], to=DType.BOOL)


RULES = [
    swap_negated_where,
    remove_settled_where,
    merge_wheres,
    where_to_cast,
    negate_comparison,
    merge_comparison_with_equal,
    join_negations,
    use_flag_directly,
    nonzero_to_cast,
]
