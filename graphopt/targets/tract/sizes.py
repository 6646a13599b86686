"""tract 0.23 works out every dynamic size as an expression, and refuses a model where two that must agree differ."""

import dataclasses
import itertools
from collections.abc import Sequence

from graphopt.ir import Dim, Expr, Graph, Model, Node, TensorType, Value, dims
from graphopt.ir.dims.expr import weight_of
from graphopt.ir.traits import Trait
from graphopt.manager import graph_pass
from graphopt.passes.common.declared import declared_shape
from graphopt.passes.common.neighbours import counts_from_zero, made_by
from graphopt.passes.fusions.scalar_arithmetic import size_of
from graphopt.rewrite import Match, Ops, P, Rewriter, known, node_rule, require, rule
from graphopt.targets.recurrences import RECURRENT, batch_operands, in_reverse, length_of

_ORDERINGS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_NO_END = 2**31 - 1
"""Exporters write this or more for the end of an axis."""


@graph_pass
def declare_input_sizes_only(model: Model) -> None:
    """Name each dynamic size of an input, and no other: tract needs the former, and rejects the latter."""
    graph = model.graph
    taken = {_name(size) for value in graph.inputs for size in declared_shape(value) or ()}
    fresh = (dims.named(name) for number in itertools.count() if (name := f"size_{number}") not in taken)
    for value in graph.inputs:
        if isinstance(declared := value.declared, TensorType) and declared.shape:
            shape = tuple(size if isinstance(size, int) or _name(size) else next(fresh) for size in declared.shape)
            graph.set_input_type(value, dataclasses.replace(declared, shape=shape))
    for inner in graph.graphs():
        for value in inner.values():
            if not (inner is graph and value.is_input):
                _forget_names(value)


def _name(size: Dim) -> str | None:
    label = dims.label_of(size) if isinstance(size, Expr) else None
    return label if label and any(map(str.isalnum, label)) else None


def _forget_names(value: Value) -> None:
    if value.producer and value.producer.is_standard and not value.is_output:
        value.declared = None
    elif isinstance(declared := value.declared, TensorType) and declared.shape:
        shape = tuple(size if isinstance(size, int) else dims.unknown() for size in declared.shape)
        value.declared = dataclasses.replace(declared, shape=shape)


def _input_sizes(graph: Graph) -> list[tuple[Expr, Dim]]:
    """Each dynamic size of the model's inputs, as inferred and as declared."""
    while graph.parent is not None:
        graph = graph.parent
    pairs = (zip(value.shape or (), declared_shape(value) or (), strict=False) for value in graph.inputs)
    return [(size, label) for size, label in itertools.chain(*pairs) if isinstance(size, Expr)]


def by_names(graph: Graph) -> dict[Expr, Dim]:
    """tract takes the sizes of inputs that have one name for one size."""
    return {size: label for size, label in _input_sizes(graph) if _name(label)}


def _is_plain(size: Dim, graph: Graph) -> bool:
    """Whether tract has one expression for it. It does not learn, as inference does, that two sizes must be equal."""
    labels = [label for other, label in _input_sizes(graph) if other == size]
    return isinstance(size, int) or len(labels) == 1 or (len(set(labels)) == 1 and _name(labels[0]) is not None)


def _aligned(op: Ops, places: Sequence[tuple[Value, int]]) -> list[Value]:
    """Values whose sizes on these axes agree in every run, all sliced to the one with the simplest expression."""
    names = by_names(op.graph)
    sizes = [dims.substitute(known(value.shape, "the shape")[axis], names) for value, axis in places]
    simplest = min(sizes, key=weight_of)
    source, source_axis = places[sizes.index(simplest)]
    is_plain = _is_plain(known(source.shape)[source_axis], op.graph)

    def aligned(value: Value, axis: int, size: Dim) -> Value:
        if value is source or (size == simplest and is_plain) or _is_aligned(value, axis):
            return value
        if op.graph.parent is None:
            return op.Slice(value, [0], size_of(op, source, source_axis), [axis])
        # In a branch, tract cannot evaluate a Slice that ends at a dynamic size.
        return op.Gather(value, op.Range(0, length_of(op, source, source_axis), 1), axis=axis)

    return [aligned(value, axis, size) for (value, axis), size in zip(places, sizes, strict=True)]


def _is_aligned(value: Value, axis: int) -> bool:
    """Whether it is of the form that `_aligned` gives."""
    while node := made_by(value, "Slice", "Gather"):
        if node.op == "Gather" and counts_from_zero(node.operands[1]):
            axes: tuple[int, ...] = (node.get("axis"),)
        elif node.op == "Slice" and len(node.inputs) == 4 and node.operands[1].ints == (0,):
            axes = node.operands[3].ints or ()
        else:
            break
        if axes == (axis,):
            return True
        value = node.operands[0]
    return False


concat, recurrent = P.Concat(), P.op(RECURRENT)


@rule(concat, opset=11, grows=True, trust_shape=True)
def align_concat_sizes(m: Match, op: Ops) -> Value:
    """Slice the operands of a Concat to one size where their expressions differ, as in a feature pyramid."""
    operands, rank = m.root.operands, known(m.root.output.rank, "the rank")
    for axis in range(rank):
        if axis != m[concat].axis % rank:
            operands = tuple(_aligned(op, [(value, axis) for value in operands]))
    require(operands != m.root.operands, "the sizes agree")
    return op.like(m.root, *operands)


@rule(recurrent, opset=11, grows=True, trust_shape=True)
def align_recurrent_batch(m: Match, op: Ops) -> Sequence[Value]:
    """Slice a recurrent layer's input and initial states to one batch size."""
    node, inputs = m.root, list(m.root.inputs)
    places = batch_operands(node)
    for slot, value in zip(places, _aligned(op, list(places.values())), strict=True):
        inputs[slot] = value
    require(tuple(inputs) != node.inputs, "the sizes agree")
    return op.node(node.op, *inputs, outputs=len(node.outputs), **node.attributes).outputs


x = P.var("x")
strided = P.Slice(x)


@rule(strided, opset=11, grows=True, trust_shape=True)
def strided_slice_to_gather(m: Match, op: Ops) -> Value:
    """Reverse a dynamic axis, or take every n-th element of it, with a Gather: tract's Slice does neither."""
    result, view, shape = m[x], m[strided], known(m[x].shape, "the shape")
    steps = known(view.steps, "the steps")
    cuts = list(zip(view.starts, view.ends, view.axes or range(len(steps)), steps, strict=True))
    gathered = [cut for cut in cuts if cut[3] != 1 and not isinstance(shape[cut[2]], int)]
    require(gathered, "no dynamic axis has a step")
    if others := [cut for cut in cuts if cut not in gathered]:
        result = op.Slice(result, *map(list, zip(*others, strict=True)))
    for start, end, axis, step in gathered:
        length = length_of(op, m[x], axis)
        if (start, step) == (-1, -1) and end <= -_NO_END:
            result = in_reverse(op, result, axis, length)
        else:
            require(start >= 0 and step > 0 and end >= _NO_END, "it does not go to the end of the axis")
            result = op.Gather(result, op.Range(start, length, step), axis=axis)
    return result


@node_rule("Range")
def hide_compared_range(node: Node, rewriter: Rewriter) -> None:
    """Put an Abs on positions that are compared. tract would slice a causal mask to a wrong shape, with no error."""
    positions, (start, _, step) = node.output, node.operands
    require(positions.static_shape is None and _is_compared(positions), "it forms no dynamic mask")
    lowest = min(dims.lower_bound(known(value.contents, "the start or the step")[0]) for value in (start, step))
    require(lowest >= 0, "a position may be negative")
    rewriter.begin(node)
    users = [user for user in positions.users if not user.is_marker]
    hidden = node.graph.add_node("Abs", [positions]).output
    for user in users:
        user.graph.set_inputs(user, [hidden if value is positions else value for value in user.inputs])


def _is_compared(value: Value) -> bool:
    return any(user.op in _ORDERINGS or (_passes_positions(user) and _is_compared(user.output)) for user in value.users)


def _passes_positions(node: Node) -> bool:
    is_shift = node.op in ("Add", "Sub") and node.output.dtype.is_integer
    return is_shift or node.op == "Cast" or Trait.MOVING in node.traits
