"""Rules for tensors that are filled with one number, in a shape that is known only at run time."""

from graphopt.ir import Node, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.axes import static_size
from graphopt.passes.common.constants import before_moves, fill_of, filling
from graphopt.passes.common.slicing import TO_THE_END
from graphopt.rewrite import Match, Ops, P, Rewriter, Rule, known, require, rule

_ELEMENTWISE = (operators_with(Trait.ELEMENTWISE, Trait.BROADCASTING)) - {"Identity"}

x, sizes = P.var("x"), P.var("sizes")


@rule(P.Expand(x, sizes), opset=9)
def expand_to_constant_of_shape(m: Match, op: Ops) -> Value:
    """Expanding one constant is a ConstantOfShape."""
    require(m[sizes].constant is None, "it can be folded")
    fill = known(known(fill_of(m[x]), "a single number").constant)
    require(m[sizes].contents == known(m.root.output.shape, "the shape"), "the operand adds to the shape")
    return op.ConstantOfShape(m[sizes], value=fill.reshaped((1,)))


class ComputeOnFill(Rule):
    """Fold element-wise operators on ConstantOfShape and scalars into the fill value."""

    exact = False

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return op in _ELEMENTWISE and sources - {"constant"} == {"ConstantOfShape"}

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        shape = known(node.output.shape, "the shape")
        whole = (value.producer for value in node.operands if value.producer and value.shape == shape)
        widest = known(next((other for other in whole if other.op == "ConstantOfShape"), None), "the widest operand")
        op = rewriter.builder(node)
        result = op.like(node, *(known(fill_of(value), "a single number") for value in node.operands))
        rewriter.replace(
            node, {node.output: op.Expand(result, widest.operands[0])}, op, exact=True
        )  # until it is folded


compute_on_fill = ComputeOnFill()

table, filled = P.const("table"), P.ConstantOfShape(sizes)
lookup = P.Gather(table, filled)


@rule(lookup, shared=True)
def gather_one_row(m: Match, op: Ops) -> Value:
    """Looking up the same row everywhere is an Expand of that row."""
    index, shape = known(fill_of(m[filled].output), "the index"), known(m[table].shape)
    require(m[lookup].axis == 0 and shape, "it gathers along a later axis")
    require(index.ints and -static_size(m[table], 0) <= index.ints[0] < static_size(m[table], 0), "it is out of range")
    return op.Expand(
        op.Gather(m[table], index),
        op.Concat(m[sizes], [static_size(m[table], axis) for axis in range(1, len(shape))], axis=0),
    )


lengths = P.var("lengths")
reversal = P.ReverseSequence(x, lengths)


@rule(reversal)
def reverse_whole_sequences(m: Match, op: Ops) -> Value:
    """ReverseSequence whose lengths are all the full length is a backward Slice."""
    axis = m[reversal].time_axis
    size = known(m[x].shape, "the shape")[axis]
    whole = any(set(source.contents or ()) == {size} for source in before_moves(m[lengths]))
    require(whole or filling(m[lengths]) == size, "it may reverse only a part")
    return op.Slice(m[x], starts=[-1], ends=[-TO_THE_END], axes=[axis], steps=[-1])


RULES = [expand_to_constant_of_shape, compute_on_fill, gather_one_row, reverse_whole_sequences]
