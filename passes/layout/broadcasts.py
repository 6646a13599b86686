"""Expand, Tile, Pad and ConstantOfShape where they add nothing."""

from functools import reduce

import numpy as np

from graphopt.ir import Node, Value, dims
from graphopt.ops import Trait
from graphopt.passes.common.constants import fill_of
from graphopt.passes.common.views import VIEW, is_view
from graphopt.rewrite import Match, Ops, P, known, require, rule

_MAX_OPERANDS = 16

x, sizes = P.var("x"), P.var("sizes")
widened = P.op({*VIEW, "ConstantOfShape"})
elementwise = P.op(Trait.BROADCASTING, P.among(widened))


def _narrower(value: Value) -> Value | None:
    """A value that broadcasts to this one."""
    node = value.producer
    if node is None:
        return None
    if node.op == "Expand":
        return node.operands[0]
    if node.op == "ConstantOfShape":
        return fill_of(value)
    if node.op == "Tile" or (node.op in VIEW and is_view(node)):
        before, after = node.operands[0].shape, value.shape
        if before is None or after is None or len(before) > len(after):
            return None
        if node.op == "Tile":
            return node.operands[0] if all(a in (1, b) for a, b in zip(before, after, strict=True)) else None
        return node.operands[0] if after == (1,) * (len(after) - len(before)) + before else None
    return None


def _gives_same_shape(node: Node, operands: list[Value]) -> bool:
    shapes = [value.shape for value in operands if value.shape is not None]
    return len(shapes) == len(operands) and reduce(dims.broadcast_shapes, shapes) == node.output.shape


def _reads_widened(node: Node) -> bool:
    return len(node.inputs) <= _MAX_OPERANDS and any(map(_narrower, node.operands))


@rule(elementwise, shared=True, when=_reads_widened)
def drop_explicit_broadcast(m: Match, op: Ops) -> Value:
    """Remove an Expand, Tile, Unsqueeze or ConstantOfShape that its user's implicit broadcasting makes redundant."""
    require(op.opset >= 8, "not all operators broadcast yet")
    narrower = known(_narrower(m[widened].output), "a narrower operand")
    operands = [narrower if operand is m[widened].output else operand for operand in m[elementwise].inputs]
    require(_gives_same_shape(m.root, operands), "the operand is needed in its shape")
    return op.like(m.root, *operands)


@rule(P.Expand(x, sizes))
def skip_broadcast_before_expand(m: Match, op: Ops) -> Value:
    """Skip a broadcast before an Expand that makes it redundant."""
    narrower = known(_narrower(m[x]), "a narrower operand")
    shape = dims.broadcast_shapes(known(narrower.shape, "the shape"), known(m[sizes].contents, "the target"))
    require(shape == m.root.output.shape, "the first broadcast adds something")
    return op.Expand(narrower, m[sizes])


@rule(P.Tile(x, sizes))
def remove_single_tile(m: Match, op: Ops) -> Value:
    """Remove a Tile that repeats once, whatever the shape."""
    require(all(count == 1 for count in known(m[sizes].ints, "the repeats")), "it repeats")
    return m[x]


pad = P.Pad(x)


@rule(pad)
def remove_empty_pad(m: Match, op: Ops) -> Value:
    """Remove a Pad whose amounts are all zero."""
    require(not np.any(m[pad].pads), "it pads or crops")
    return m[x]


RULES = [drop_explicit_broadcast, skip_broadcast_before_expand, remove_single_tile, remove_empty_pad]
