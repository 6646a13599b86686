"""Operators that pick or place elements by index."""

from graphopt.ir import DType
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import ANY, NUMBERS, SOME_AXES, Recipe
from graphopt.ops.samplers.movement import (
    draw_gather,
    draw_gather_elements,
    draw_gather_nd,
    draw_non_zero,
    draw_one_hot,
    draw_scatter_nd,
    draw_slice,
)
from graphopt.shapes.rules import indexing, movement

OPERATORS: Definitions = [
    Operator("Compress", [T.COPYING], shape=indexing.compress),
    Operator(
        "Gather",
        [T.MOVING, T.CACHEABLE_SHAPE],
        shape=indexing.gather,
        contents=movement.gather,
        sample=Recipe(draw_gather, ANY, SOME_AXES),
    ),
    Operator(
        "GatherElements",
        [T.COPYING],
        shape=indexing.gather_elements,
        contents=movement.gather_elements,
        sample=Recipe(draw_gather_elements, ANY, SOME_AXES),
    ),
    Operator("GatherND", [T.MOVING], shape=indexing.gather_nd, sample=Recipe(draw_gather_nd, ANY, SOME_AXES)),
    Operator(
        "NonZero",
        [T.DISCRETE],
        shape=indexing.non_zero,
        cost=costs.per_input_element,
        sample=Recipe(draw_non_zero, ANY, SOME_AXES),
    ),
    Operator(
        "OneHot",
        [T.COPYING],
        shape=indexing.one_hot,
        size_inputs=(1,),
        sample=Recipe(draw_one_hot, (DType.INT64,), (1, 2)),
    ),
    Operator("Scatter", [T.KEEPS_TYPE, T.PLAIN_ARITHMETIC], cost=costs.free),
    Operator("ScatterElements", [T.KEEPS_TYPE, T.PLAIN_ARITHMETIC], contents=movement.scatter, cost=costs.free),
    Operator(
        "ScatterND",
        [T.KEEPS_TYPE, T.PLAIN_ARITHMETIC],
        contents=movement.scatter,
        cost=costs.free,
        sample=Recipe(draw_scatter_nd, NUMBERS, SOME_AXES),
    ),
    Operator(
        "Slice",
        [T.MOVING, T.CACHEABLE_SHAPE],
        shape=indexing.slice_,
        contents=movement.slice_,
        input_ranks={1: 1, 2: 1, 3: 1, 4: 1},
        sample=Recipe(draw_slice, ANY, SOME_AXES),
    ),
    Operator("TensorScatter", [T.COPYING, T.KEEPS_TYPE]),
    Operator("Unique", [T.DISCRETE, T.ORDERS], shapes=indexing.unique, cost=costs.per_input_element),
]
