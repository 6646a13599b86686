"""Shares the work that adjacent outputs of a Split have in common, after projections have been merged."""

import contextlib
from itertools import pairwise

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ops import Trait
from graphopt.passes.common.axes import axis_of, static_size
from graphopt.passes.common.neighbours import operation
from graphopt.passes.common.slicing import split_into
from graphopt.rewrite import Match, Ops, P, Rewriter, Skip, known, require, rule, sweep_rule

_LEAST_SHARED = 4
"""The Split that parts the two again copies them, which this many shared nodes make up for."""

_MAX_SHARED = 32
_MAX_USERS = 4
_MAX_PIECES = 8


@sweep_rule("Split")
def share_work_between_pieces(nodes: list[Node], rewriter: Rewriter) -> None:
    """Delay a Split until after the steps that adjacent outputs have in common, as query and key do."""
    for node in nodes:
        for index, pair in enumerate(pairwise(node.outputs) if len(node.outputs) <= _MAX_PIECES else ()):
            if node.alive and len(pair[0].users) == len(pair[1].users):
                with contextlib.suppress(Skip):
                    _share(node, index, rewriter)


def _share(split: Node, index: int, rewriter: Rewriter) -> None:
    first, second = split.outputs[index : index + 2]
    rank = known(first.rank, "the rank")
    axis = axis_of(split) - rank
    partners = {first: second}
    steps = _common_steps(partners, axis)
    require(len(steps) >= _LEAST_SHARED, "they share too little")
    inside = {*steps, *steps.values()}
    require(len(inside) == 2 * len(steps), "the pieces are mixed")
    require(all(_is_like(partner, step, partners) for step, partner in steps.items()), "the pieces are mixed")
    exits = [value for value, partner in partners.items() if not inside.issuperset([*value.users, *partner.users])]
    others = [value for step in steps for value in step.operands if value not in partners]
    require(inside.isdisjoint(value.producer for value in others) and second not in others, "the pieces are mixed")
    require(len(exits) == 1, "several results would have to be parted")

    op = rewriter.builder(split)
    sizes = [static_size(piece, axis) for piece in split.outputs]
    widths = sizes[index : index + 2]
    kept = [*split.outputs[:index], first, *split.outputs[index + 2 :]]
    pieces = split_into(op, split.operands[0], axis + rank, [*sizes[:index], sum(widths), *sizes[index + 2 :]])
    joined = dict(zip(kept, pieces, strict=True))
    replacements = {old: new for old, new in joined.items() if old is not first}
    for step in steps:
        inputs = [joined[value] if value in partners else value for value in step.inputs]
        outputs = op.node(step.op, *inputs, outputs=len(step.outputs), **step.attributes).outputs
        joined.update(zip(step.outputs, outputs, strict=True))
    replacements.update(
        zip((exits[0], partners[exits[0]]), split_into(op, joined[exits[0]], axis + rank, widths), strict=True)
    )
    rewriter.replace(split, replacements, op, matched=[*steps, *steps.values()])


def _common_steps(partners: dict[Value, Value], axis: int) -> dict[Node, Node]:
    """The nodes after one piece, in order, each with its like after the other. `partners` gains their results."""
    steps: dict[Node, Node] = {}
    pending = list(partners)
    while pending and len(steps) < _MAX_SHARED:
        value = pending.pop()
        if max(len(value.users), len(partners[value].users)) > _MAX_USERS:
            continue
        for node in value.users:
            if node not in steps and node.graph is value.graph and _ignores_axis(node, partners, axis):
                partner = next((other for other in partners[value].users if _is_like(other, node, partners)), None)
                if partner is not None:
                    steps[node] = partner
                    partners.update(zip(node.outputs, partner.outputs, strict=True))
                    pending += node.outputs
    return steps


def _is_like(other: Node, node: Node, partners: dict[Value, Value]) -> bool:
    forms = [(operation(each), each.graph, len(each.inputs), len(each.outputs)) for each in (other, node)]
    inputs = [value and partners.get(value, value) for value in node.inputs]
    return forms[0] == forms[1] and all(map(_same, other.inputs, inputs))


def _same(a: Value | None, b: Value | None) -> bool:
    return a is b or bool(a and b and a.constant and b.constant and a.constant.equals(b.constant))


def _ignores_axis(node: Node, partners: dict[Value, Value], axis: int) -> bool:
    """Whether the node does the same at each position of the axis, and reads nothing else that varies along it."""
    rank = next(iter(partners)).rank
    if rank is None or any(value.rank != rank for value in node.outputs):
        return False
    others = [value for value in node.operands if value not in partners]
    if node.op in ("Split", "Concat"):
        data_only = not others or (
            node.op == "Split" and node.operands[0] in partners and others[0].constant is not None
        )
        return data_only and node.get("axis") not in (axis, axis + rank)
    flat = all(value.shape is not None and (len(value.shape) < -axis or value.shape[axis] == 1) for value in others)
    return flat and (Trait.ELEMENTWISE in node.traits or Trait.BROADCASTING in node.traits)


x, factor = P.var("x"), P.var("factor")
negated = P.Neg(x)
halves = P.Concat(negated, P.var("y")) | P.Concat(P.var("y"), negated)


@rule(P.Mul(halves, factor), late=True, trust_shape=True)
def negation_into_shared_factor(m: Match, op: Ops) -> Value:
    """`concat(-a, b) * s` is `concat(a, b) * t`, with the signs in one `t` for all layers of rotary embeddings."""
    concat, minus = known(m.value(halves).producer), m[negated].output
    require(len(m[factor].users) > 1 and m[factor].constant is None, "the factor is not shared")
    require(m[x].dtype.is_float and concat.inputs.count(minus) == 1, "the negation cannot move")
    require(m[factor] is not concat.output, "it is a square")
    rank, shape = known(concat.output.rank, "the rank"), known(m[factor].shape, "the factor's shape")
    require(concat.get("axis") in (-1, rank - 1), "it joins along another axis than the last")
    sizes = [static_size(part, -1) for part in concat.operands]
    require(shape[-1:] == (sum(sizes),), "the factor would grow")
    signs = np.repeat([-1 if part is minus else 1 for part in concat.operands], sizes).astype(m[x].dtype.numpy)
    joined = op.like(concat, *(m[x] if part is minus else part for part in concat.operands))
    return op.Mul(joined, op.Mul(m[factor], signs))


RULES = [negation_into_shared_factor, share_work_between_pieces]
