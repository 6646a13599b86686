"""Shapes of normalizations, recurrent layers, attention and losses."""

from graphopt.ir import Dim, Node, Shape
from graphopt.ir.axes import normalize_axis
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes
from graphopt.shapes.operands import known_shape, shape


def batch_normalization(node: Node, context: ShapeContext) -> list[Sizes | None]:
    source, scale = known_shape(node, 0), known_shape(node, 1)
    if source and scale and len(source) > 1:
        context.same(source[1], scale[0])
    return [source, scale, scale, scale, scale]


def layer_normalization(node: Node, context: ShapeContext) -> list[Sizes]:
    source = shape(node)
    axis = normalize_axis(node.get("axis"), len(source))
    statistics = source[:axis] + (1,) * (len(source) - axis)
    return [source, statistics, statistics]


def recurrent(node: Node, context: ShapeContext) -> list[Sizes]:
    source, weight, recurrence = (known_shape(node, slot) for slot in range(3))
    batch_first = node.attributes.get("layout")
    directions = 2 if node.attributes.get("direction") == "bidirectional" else 1
    hidden = node.attributes.get("hidden_size") or (recurrence[2] if recurrence else None)
    steps: Dim | None = None
    batch: Dim | None = None
    if source is not None:
        if len(source) != 3:
            raise Contradiction
        steps, batch = source[1::-1] if batch_first else source[:2]
        if weight:
            context.same(source[2], weight[2])
    for slot in (5, 6):
        if (state := known_shape(node, slot)) is not None:
            if len(state) != 3:
                raise Contradiction
            given = state[0 if batch_first else 1]
            batch = given if batch is None else context.same(batch, given)
    if batch_first:
        return [(batch, steps, directions, hidden), *[(batch, directions, hidden)] * 2]
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


def attention(node: Node, context: ShapeContext) -> list[Sizes]:
    def by_head(slot: int, attribute: str) -> Shape:
        dims = shape(node, slot)
        if len(dims) == 4:
            return dims
        batch, length, width = dims
        return batch, node.attributes[attribute], length, width // node.attributes[attribute]

    batch, heads, queries, depth = by_head(0, "q_num_heads")
    key, value = by_head(1, "kv_num_heads"), by_head(2, "kv_num_heads")
    batch = context.same(context.same(batch, key[0]), value[0])
    context.same(depth, key[3])
    length = context.same(key[2], value[2])
    pasts = [past for slot in (4, 5) if (past := known_shape(node, slot))]
    total: Dim | None = None if node.input(4) else length
    for past in pasts:
        batch = context.same(batch, past[0])
        total = context.same(pasts[0][2], past[2]) + length
    result = (batch, heads, queries, value[3]) if len(shape(node)) == 4 else (batch, queries, heads * value[3])
    return [result, (batch, key[1], total, key[3]), (batch, value[1], total, value[3]), (batch, heads, queries, total)]


def loss(node: Node, context: ShapeContext) -> list[Sizes | None]:
    return [known_shape(node, 1) if node.get("reduction") == "none" else (), known_shape(node, 0)]


def multinomial(node: Node, context: ShapeContext) -> Sizes:
    return shape(node)[0], node.get("sample_size")
