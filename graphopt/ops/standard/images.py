"""Pools, resampling and detection."""

from graphopt.ir import DType
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import IMAGES, SINGLE, Recipe
from graphopt.ops.samplers.layers import draw_global_pool, draw_pool, draw_resize
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import indexing, windows

OPERATORS: Definitions = [
    Operator("AffineGrid", cost=costs.per_element(1), size_inputs=(1,)),
    Operator(
        "AveragePool", [T.ROUNDS, T.SUMS], shape=windows.pool, cost=costs.pool, sample=Recipe(draw_pool, SINGLE, IMAGES)
    ),
    Operator("CenterCropPad", [T.COPYING], size_inputs=(1,)),
    Operator("Col2Im", cost=costs.per_element(1), size_inputs=(1,)),
    Operator(
        "GlobalAveragePool",
        [T.ROUNDS, T.SUMS],
        expansion=expansions.reductions.global_average_pool,
        shape=windows.global_pool,
        cost=costs.per_input_element,
        sample=Recipe(draw_global_pool, SINGLE, IMAGES),
    ),
    Operator("GlobalLpPool", [T.ROUNDS], shape=windows.global_pool, cost=costs.per_input_element),
    Operator(
        "GlobalMaxPool",
        [T.CORRECTLY_ROUNDED, T.SELECTS],
        expansion=expansions.reductions.global_max_pool,
        shape=windows.global_pool,
        cost=costs.per_input_element,
        sample=Recipe(draw_global_pool, SINGLE, IMAGES),
    ),
    Operator("GridSample", [T.HEAVY, T.ROUNDS], shape=windows.grid_sample, cost=costs.per_element(1)),
    Operator("ImageDecoder"),
    Operator("LpPool", [T.ROUNDS], shape=windows.pool, cost=costs.pool),
    Operator(
        "MaxPool",
        [T.CORRECTLY_ROUNDED, T.SELECTS],
        shape=windows.pool,
        cost=costs.pool,
        sample=Recipe(draw_pool, SINGLE, IMAGES),
    ),
    Operator("MaxRoiPool", cost=costs.per_element(1)),
    Operator("MaxUnpool", cost=costs.per_element(1), size_inputs=(2,)),
    Operator("NonMaxSuppression", [T.NEEDS_FLOAT32], shape=indexing.non_max_suppression),
    Operator(
        "Resize",
        [T.ROUNDS],
        shape=windows.resize,
        cost=costs.per_element(1),
        input_ranks={2: 1, 3: 1},
        size_inputs=(3,),
        factor_inputs=(1, 2),
        sample=Recipe(draw_resize, (DType.FLOAT,), IMAGES),
    ),
    Operator("RoiAlign", shape=windows.roi_align, cost=costs.per_element(1)),
    Operator("Upsample", shape=windows.resize, cost=costs.per_element(1), factor_inputs=(1,)),
]
