"""Hoists work that every output of a Split repeats, so that it is done once before the Split."""

from __future__ import annotations

from graphopt.ir import Dim, Node, Value, dims
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.axes import axis_of, static_size
from graphopt.passes.common.neighbours import operation
from graphopt.passes.common.slicing import split_into
from graphopt.passes.common.views import reshape
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule, setting

_VOTERS = 8
"""The most common permutation is chosen among this many outputs."""

x = P.var("x")
split = P.Split(x)


def _followers(node: Node, ops: frozenset[str]) -> list[Node]:
    """The one user of each piece."""
    users = [known(piece.sole_user, "a piece's one user") for piece in node.outputs]
    for piece, user in zip(node.outputs, users, strict=True):
        require(user.op in ops and user.graph is node.graph and user.inputs[0] is piece, "a piece is used otherwise")
    return users


@rule(split)
def flatten_splits(m: Match, op: Ops) -> dict[Value, Value]:
    """A piece that is only split again along the same axis is cut by the first Split."""
    axis, pieces = axis_of(m.root), list[Value]()
    for piece in m.root.outputs:
        user = piece.sole_user
        again = user and user.op == "Split" and user.graph is m.root.graph and user.inputs[0] is piece
        pieces += user.outputs if user and again and axis_of(user) == axis else [piece]
    require(tuple(pieces) != m.root.outputs, "no piece is split again")
    return dict(zip(pieces, split_into(op, m[x], axis, [static_size(piece, axis) for piece in pieces]), strict=True))


@rule(split)
def hoist_unary_before_split(m: Match, op: Ops) -> dict[Value, Value]:
    """Apply once, before a Split, the element-wise operator that all its pieces go through."""
    first, *others = users = _followers(m.root, operators_with(Trait.ELEMENTWISE))
    require(all(operation(user) == operation(first) for user in others), "the operators differ")
    inputs = op.like(first, m[x]), *m.root.inputs[1:]
    pieces = op.node("Split", *inputs, outputs=len(users), **m.root.attributes).outputs
    return {user.output: piece for user, piece in zip(users, pieces, strict=True)}


@rule(split, late=True)
def hoist_reshape_before_split(m: Match, op: Ops) -> dict[Value, Value]:
    """Reshape once, before a Split, where all its pieces are reshaped alike."""
    users, axis = _followers(m.root, operators_with(Trait.RESHAPING)), axis_of(m.root)
    outer = dims.product(known(m[x].shape)[:axis])
    shapes = [known(user.output.shape, "the shape") for user in users]
    # The pieces stay apart along an axis that has as many elements before it as the split axis has now.
    for position in range(len(shapes[0])):
        rest: tuple[Dim, ...] = shapes[0][:position] + shapes[0][position + 1 :]
        alike = all(
            shape[:position] + shape[position + 1 :] == rest and len(shape) == len(rest) + 1 for shape in shapes
        )
        sizes = [size for shape in shapes if alike and isinstance(size := shape[position], int)]
        if len(sizes) == len(shapes) and dims.product(rest[:position]) == outer and dims.product(rest[position:]) != 0:
            whole = reshape(op, m[x], (*rest[:position], sum(sizes), *rest[position:]))
            return {
                user.output: piece for user, piece in zip(users, split_into(op, whole, position, sizes), strict=True)
            }
    raise Skip("the pieces get unlike shapes")


@rule(split, late=True)
def hoist_transpose_before_split(m: Match, op: Ops) -> dict[Value, Value]:
    """Transpose once, before a Split, where most of its pieces are transposed alike."""
    users, axis = _followers(m.root, frozenset({"Transpose"})), axis_of(m.root)
    perms = [setting(user, "perm") for user in users]
    common = max(perms[:_VOTERS], key=perms.count)
    require(perms.count(common) > 1, "each piece has its own order")
    require(common[-1] != axis or axis == len(common) - 1, "cutting the last axis is slower")
    sizes = [static_size(piece, axis) for piece in m.root.outputs]
    pieces = split_into(op, op.Transpose(m[x], perm=common), common.index(axis), sizes)
    return {
        user.output: piece if perm == common else op.Transpose(piece, perm=[common.index(axis) for axis in perm])
        for user, perm, piece in zip(users, perms, pieces, strict=True)
    }


RULES = [flatten_splits, hoist_unary_before_split, hoist_reshape_before_split, hoist_transpose_before_split]
