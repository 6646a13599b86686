"""Sequences whose elements are known."""

from collections.abc import Iterator
from itertools import islice

from graphopt.ir import Node, Value
from graphopt.passes.common.axes import axis_of, static_size
from graphopt.passes.common.slicing import MAX_PIECES, split_into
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
appended = P.SequenceInsert(P.var("sequence"), x)


def _is_append(node: Node) -> bool:
    return node.op == "SequenceInsert" and node.input(2) is None


def _backwards(sequence: Value) -> Iterator[tuple[Node, Value]]:
    """The elements of a sequence from its last, each with the node that adds it. Raises Skip past those known."""
    node = known(sequence.producer, "the sequence's producer")
    while _is_append(node):
        yield node, node.operands[1]
        node = known(node.operands[0].producer, "the sequence's producer")
    require(node.op in ("SequenceConstruct", "SequenceEmpty"), "the first elements are not known")
    yield from ((node, element) for element in reversed(node.operands))


@rule(P.SequenceAt(constructed | appended, position), shared=True)
def read_constructed_sequence(m: Match, op: Ops) -> Value:
    """An element of a sequence that was just constructed, or appended to, is that operand."""
    place = int(m.number(position))
    elements = list(islice(_backwards(m.root.operands[0]), min(-place, MAX_PIECES) if place < 0 else MAX_PIECES + 1))
    require(len(elements) <= MAX_PIECES, "the sequence is long")
    require(-len(elements) <= place < len(elements), "the position is out of range")
    return elements[~place][1]


joined = P.ConcatFromSequence(constructed, new_axis=0)


@rule(joined, shared=True)
def concat_constructed_sequence(m: Match, op: Ops) -> Value:
    """Concatenating a sequence that was just constructed is a Concat."""
    return op.Concat(*m[constructed].inputs, axis=m[joined].axis)


@rule(appended, shared=True)
def append_to_constructed_sequence(m: Match, op: Ops) -> Value:
    """Appending to a sequence that was just constructed constructs a longer one."""
    users = m.root.output.users
    # A chain is constructed once, at its end: doing so at every link would take quadratic time.
    require(not any(map(_is_append, users)) or any(user.op == "ConcatFromSequence" for user in users), "more follows")
    elements: list[Value] = []
    is_shared = any(map(_is_append, users))
    for node, element in _backwards(m.root.output):
        is_shared |= node is not m.root and len(node.output.users) > 1
        require(not is_shared or len(elements) < MAX_PIECES, "the sequence is long")
        elements.append(element)
    return op.SequenceConstruct(*elements[::-1])


RULES = [sequence_to_split, read_constructed_sequence, concat_constructed_sequence, append_to_constructed_sequence]
