"""Operators that rearrange, join, split and repeat."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops.samplers.base import ANY, FLOATS, NUMBERS, SOME_AXES, Recipe
from graphopt.ops.samplers.elementwise import draw_unary
from graphopt.ops.samplers.movement import (
    draw_blocks,
    draw_concat,
    draw_expand,
    draw_flatten,
    draw_pad,
    draw_reshape,
    draw_split,
    draw_squeeze,
    draw_tile,
    draw_transpose,
    draw_trilu,
    draw_unsqueeze,
)
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import containers, elementwise, layout, movement

OPERATORS: Definitions = [
    Operator(
        "Concat",
        [T.COPYING, T.CACHEABLE_SHAPE, T.KEEPS_ZEROS],
        shape=layout.concat,
        contents=movement.concat,
        sample=Recipe(draw_concat, ANY, SOME_AXES),
    ),
    Operator(
        "DepthToSpace",
        [T.COPYING],
        expansion=expansions.layout.depth_to_space,
        shape=layout.depth_to_space,
        sample=Recipe(draw_blocks, FLOATS, (4,)),
    ),
    Operator(
        "Expand",
        [T.MOVING, T.CACHEABLE_SHAPE],
        expansion=expansions.layout.expand,
        shape=layout.expand,
        contents=movement.expand,
        input_ranks={1: 1},
        size_inputs=(1,),
        sample=Recipe(draw_expand),
    ),
    Operator(
        "Flatten",
        [T.RESHAPING],
        expansion=expansions.layout.flatten,
        shape=layout.flatten,
        contents=movement.unchanged,
        sample=Recipe(draw_flatten),
    ),
    Operator(
        "Identity",
        [T.ELEMENTWISE, T.MOVING, T.KEEPS_TYPE],
        types=containers.identity,
        contents=movement.unchanged,
        sample=Recipe(draw_unary),
    ),
    Operator(
        "Pad",
        [T.COPYING, T.CACHEABLE_SHAPE],
        shape=layout.pad,
        contents=movement.pad,
        input_ranks={1: 1, 2: 0, 3: 1},
        size_inputs=(1,),
        sample=Recipe(draw_pad, NUMBERS, SOME_AXES),
    ),
    Operator(
        "Reshape",
        [T.RESHAPING],
        shape=layout.reshape,
        contents=movement.unchanged,
        input_ranks={1: 1},
        sample=Recipe(draw_reshape),
    ),
    Operator("ReverseSequence", [T.COPYING], shape=elementwise.reverse_sequence),
    Operator(
        "SpaceToDepth",
        [T.COPYING],
        expansion=expansions.layout.space_to_depth,
        shape=layout.space_to_depth,
        sample=Recipe(draw_blocks, FLOATS, (4,)),
    ),
    Operator(
        "Split",
        [T.MOVING],
        expansion=expansions.layout.split,
        shapes=layout.split,
        contents=movement.split,
        input_ranks={1: 1},
        sample=Recipe(draw_split, ANY, SOME_AXES),
    ),
    Operator(
        "Squeeze",
        [T.RESHAPING],
        expansion=expansions.layout.squeeze,
        shape=layout.squeeze,
        contents=movement.unchanged,
        input_ranks={1: 1},
        sample=Recipe(draw_squeeze, ANY, SOME_AXES),
    ),
    Operator(
        "Tile",
        [T.MOVING],
        shape=layout.tile,
        contents=movement.tile,
        input_ranks={1: 1},
        factor_inputs=(1,),
        sample=Recipe(draw_tile, ANY, SOME_AXES),
    ),
    Operator(
        "Transpose",
        [T.MOVING, T.CACHEABLE_SHAPE],
        shape=layout.transpose,
        contents=movement.transpose,
        sample=Recipe(draw_transpose, ANY, SOME_AXES),
    ),
    Operator(
        "Trilu",
        [T.COPYING, T.KEEPS_TYPE],
        expansion=expansions.layout.trilu,
        input_ranks={1: 0},
        sample=Recipe(draw_trilu, NUMBERS, (2, 3, 4)),
    ),
    Operator(
        "Unsqueeze",
        [T.RESHAPING],
        expansion=expansions.layout.unsqueeze,
        shape=layout.unsqueeze,
        contents=movement.unchanged,
        input_ranks={1: 1},
        sample=Recipe(draw_unsqueeze),
    ),
]
