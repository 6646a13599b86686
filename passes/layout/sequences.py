"""Sequences whose elements are known."""

from graphopt.ir import Value
from graphopt.passes.common.axes import axis_of, static_size
from graphopt.passes.common.cuts import MAX_PIECES, split_into
from graphopt.rewrite import Match, Ops, P, known, require, rule

x, sizes, position = P.var("x"), P.const("sizes"), P.const("position")
pieces = P.SplitToSequence(x, P.maybe(sizes))


@rule(P.SequenceAt(pieces, position), shared=True)
def sequence_to_split(m: Match, op: Ops) -> dict[Value, Value]:
    """SplitToSequence that is read only at constant positions is a Split."""
    readers = m[pieces].output.users
    require(m.root is next(iter(readers)), "the first reader stands for all")
    require(all(r.op == "SequenceAt" and r.graph is m.root.graph for r in readers), "the sequence has other uses")
    axis = axis_of(m[pieces].node)
    if sizes in m and m.array(sizes).ndim:
        lengths = m.array(sizes).tolist()
    else:
        require(sizes not in m or m[pieces].keepdims, "onnxruntime drops the axis here, and the standard keeps it")
        size, length = static_size(m[x], axis), int(m.number(sizes)) if sizes in m else 1
        require(length > 0 and size <= length * MAX_PIECES, "there are too many pieces")
        lengths = [min(length, size - start) for start in range(0, size, length)]
    places = [known(reader.operands[1].ints, "a position")[0] for reader in readers]
    require(all(-len(lengths) <= place < len(lengths) for place in places), "a position is out of range")
    if sizes not in m and not m[pieces].keepdims:
        results = [op.Gather(m[x], place, axis=axis) for place in places]
    else:
        split = split_into(op, m[x], axis, lengths)
        results = [split[place] for place in places]
    return {reader.output: result for reader, result in zip(readers, results, strict=True)}


constructed = P.SequenceConstruct()


@rule(P.SequenceAt(constructed, position), shared=True)
def read_constructed_sequence(m: Match, op: Ops) -> Value:
    """An element of a sequence that was just constructed is that operand."""
    elements, place = m[constructed].node.inputs, int(m.number(position))
    require(-len(elements) <= place < len(elements), "the position is out of range")
    return known(elements[place])


joined = P.ConcatFromSequence(constructed, new_axis=0)


@rule(joined, shared=True)
def concat_constructed_sequence(m: Match, op: Ops) -> Value:
    """Concatenating a sequence that was just constructed is a Concat."""
    return op.Concat(*m[constructed].inputs, axis=m[joined].axis)


empty = P.SequenceEmpty()


@rule(P.SequenceInsert(constructed | empty, x), shared=True)
def append_to_constructed_sequence(m: Match, op: Ops) -> Value:
    """Appending to a sequence that was just constructed constructs a longer one."""
    elements = m[constructed].inputs if constructed in m else ()
    require(len(elements) < MAX_PIECES, "the sequence is long")
    return op.SequenceConstruct(*elements, m[x])


RULES = [sequence_to_split, read_constructed_sequence, concat_constructed_sequence, append_to_constructed_sequence]
