"""Tensors that hold one number throughout, in a shape that is only known at run time."""

from graphopt.ir import DType, Tensor, Value, traits
from graphopt.passes.layout.slices import TO_THE_END
from graphopt.rewrite import Match, Ops, P, known, require, rule

_MAX_CHAIN = 8
_SPREADING = frozenset({*traits.RESHAPING, "Expand", "Tile", "Transpose"})

x, sizes = P.var("x"), P.var("sizes")


def element_of(value: Value) -> Value | None:
    """A value of one element that this one repeats."""
    for _ in range(_MAX_CHAIN):
        node, shape = value.producer, value.shape
        if shape is not None and all(size == 1 for size in shape):
            return value
        if node is not None and node.op == "ConstantOfShape":
            fill = node.get("value")
            return Value.of(fill) if isinstance(fill, Tensor) else Value.of(0, DType.FLOAT)
        if node is None or node.op not in _SPREADING:
            return None
        value = node.operands[0]
    return None


def fill_of(value: Value) -> Value | None:
    """The constant that fills a value, as a scalar."""
    element = element_of(value)
    array = element.array if element else None
    return None if array is None else Value.of(array.reshape(()))


@rule(P.Expand(P.const("fill"), sizes), opset=9)
def expand_to_constant_of_shape(m: Match, op: Ops) -> Value:
    """Expanding one constant is a ConstantOfShape."""
    source = m.root.operands[0]
    require(m[sizes].constant is None, "it can be folded")
    (rank,) = known(m[sizes].shape, "the rank")
    require(isinstance(rank, int) and known(source.rank) <= rank, "the constant adds axes")
    return op.ConstantOfShape(m[sizes], value=known(known(fill_of(source), "a single number").constant).reshaped((1,)))


filled = P.ConstantOfShape(sizes)


@rule(P.op(traits.UNARY_ELEMENTWISE - {"Identity"}, filled), shared=True, exact=False)
def compute_on_fill(m: Match, op: Ops) -> Value:
    """An element-wise function of a ConstantOfShape is computed once, on the constant."""
    require(len(m.root.inputs) == 1, "it has other operands")
    return op.Expand(op.like(m.root, known(fill_of(m[filled].output))), m[sizes])


lengths = P.var("lengths")
reversal = P.ReverseSequence(x, lengths)


@rule(reversal)
def reverse_whole_sequences(m: Match, op: Ops) -> Value:
    """ReverseSequence whose lengths are all the full length is a backward Slice."""
    axis = m[reversal].time_axis
    items = known(known(element_of(m[lengths]), "a common length").contents, "the length")
    require(items == known(m[x].shape, "the shape")[axis : axis + 1], "it may reverse only a part")
    return op.Slice(m[x], starts=[-1], ends=[-TO_THE_END], axes=[axis], steps=[-1])


RULES = [expand_to_constant_of_shape, compute_on_fill, reverse_whole_sequences]
