"""Grouped-query attention without the copies of keys and values, for opsets that have no Attention."""

import itertools

from graphopt.ir import Node, Shape, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import reshape
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

_MAX_STEPS = 6
_SHARED_BY = 4
"""Once this many repetitions use one target, later layers pay back the sizes that the first one computes."""


def _made_for_one_user(value: Value, op: str) -> Node:
    node = made_by(value, op)
    if node is None or value.sole_user is None:
        raise Skip(f"{value.name!r} is not made by a {op} for one user")
    return node


def _repetition(value: Value) -> tuple[Node, Shape]:
    """The Expand that repeats each head for its group, and the shape (batch, heads, group, length, features)."""
    expand = _made_for_one_user(_made_for_one_user(value, "Reshape").operands[0], "Expand")
    single, copies = known(expand.operands[0].shape, "the shape"), known(expand.output.shape, "the shape")
    require(len(single) == len(copies) == 5 and single[2] == 1, "it does not repeat along a new axis")
    batch, heads, group, length, features = copies
    require(all(isinstance(size, int) and size > 0 for size in (heads, group, features)), "the heads are not known")
    require(value.shape == (batch, heads * group, length, features), "it does not merge the copies into the heads")
    require((*single[:2], single[4]) == (batch, heads, features), "other axes may be repeated too")
    return expand, copies


def _unrepeated(op: Ops, expand: Node, stretch: bool) -> Value:
    """The heads before they were repeated. A length of 1 that the Expand would have stretched still is, if asked."""
    source, target = expand.operands
    single = known(source.shape)
    shape = (*single[:2], *single[3:])
    view = source.producer
    plain = reshape(op, view.operands[0] if view and Trait.RESHAPING in view.traits else source, shape)
    if not stretch or single[3] == known(expand.output.shape)[3]:
        return plain
    require(target.shape == (5,), "the target leaves out axes")
    return op.Expand(plain, op.Gather(target, [0, 1, 3, 4]))


def _steps(value: Value, scores: Shape) -> tuple[list[tuple[Node, int]], Node]:
    """The row-wise nodes since the product of queries and keys, each with the slot of the scores, and that product."""
    steps: list[tuple[Node, int]] = []
    while len(steps) <= _MAX_STEPS and (node := value.producer) and value.sole_user and value.shape == scores:
        if node.op == "MatMul":
            return steps[::-1], node
        softmax = node.op == "Softmax" and node.get("axis") in (-1, 3)
        require(softmax or node.op in operators_with(Trait.ELEMENTWISE, Trait.BROADCASTING), "a step mixes the rows")
        slots = [slot for slot, operand in enumerate(node.operands) if operand.shape == scores]
        require(len(slots) == 1, "a step has other data for each head")
        steps.append((node, slots[0]))
        value = node.operands[slots[0]]
    raise Skip("the weights do not come from a product")


def _mask(op: Ops, value: Value, scores: Shape, group: int) -> Value:
    """An operand of the scores, for queries that are stacked by group."""
    shape = known(value.shape, "the shape of a mask")
    require(len(shape) < 3 or shape[-3] == 1, "a mask differs between heads")
    if len(shape) < 2 or shape[-2] == 1:
        return value
    require(shape[-2] == scores[2], "a mask may be stretched over the queries")
    return op.Tile(value, [*[1] * (len(shape) - 2), group, 1])


weights, values = P.var("weights"), P.Reshape()


@rule(P.MatMul(weights, values), opset=14, exact=False, late=True, grows=True, trust_shape=True)
def stack_grouped_queries(m: Match, op: Ops) -> Value:
    """Stack the queries that share a key and value head, so that those need not be repeated."""
    value_copies, copies = _repetition(m[values].output)
    batch, heads, group, length, features = copies
    scores = known(m[weights].shape, "the shape")
    steps, product = _steps(m[weights], scores)
    queries, transpose = product.operands[0], _made_for_one_user(product.operands[1], "Transpose")
    key_copies, key_shape = _repetition(transpose.operands[0])
    require(transpose.get("perm") == (0, 1, 3, 2) and key_shape == copies, "keys and values are laid out differently")
    require(len(scores) == 4 and queries.shape == (batch, heads * group, scores[2], features), "queries are broadcast")
    require(scores[:2] == (batch, heads * group), "the scores are broadcast")
    assert isinstance(group, int)
    early = itertools.takewhile(lambda step: step[0].op != "Softmax", steps)
    others = [value for node, slot in early for value in node.operands if value is not node.operands[slot]]
    stretched_by_mask = any((value.shape or ())[-1:] == (length,) for value in others)

    sizes = op.Shape(queries)
    stacked = op.Reshape(queries, op.Div(op.Mul(sizes, [1, 1, group, 1]), [1, group, 1, 1]), allowzero=1)
    result = op.MatMul(stacked, op.like(transpose, _unrepeated(op, key_copies, not stretched_by_mask)))
    for node, slot in steps:
        masks = (result if at == slot else _mask(op, value, scores, group) for at, value in enumerate(node.operands))
        result = op.like(node, *masks)
    result = op.Reshape(op.MatMul(result, _unrepeated(op, value_copies, True)), sizes, allowzero=1)
    freed = len(steps) + 3 + sum(2 + _frees_view(node) for node in (key_copies, value_copies))
    require(len(op.staged) <= freed or len(value_copies.operands[1].users) >= _SHARED_BY, "it would add nodes")
    return result


def _frees_view(expand: Node) -> bool:
    source = expand.operands[0]
    return source.producer is not None and Trait.RESHAPING in source.producer.traits and source.sole_user is expand


RULES = [stack_grouped_queries]
