"""Reductions, and running totals."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import FLOATS, NUMBERS, SOME_AXES, Recipe
from graphopt.ops.samplers.elementwise import draw_arg_extreme, draw_cumulative, draw_reduction, draw_top_k
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import arithmetic, indexing, reductions

OPERATORS: Definitions = [
    Operator(
        "ArgMax",
        [T.DISCRETE, T.ORDERS],
        shape=reductions.arg_reduce,
        cost=costs.per_input_element,
        sample=Recipe(draw_arg_extreme, NUMBERS, SOME_AXES),
    ),
    Operator(
        "ArgMin",
        [T.DISCRETE, T.ORDERS],
        shape=reductions.arg_reduce,
        cost=costs.per_input_element,
        sample=Recipe(draw_arg_extreme, NUMBERS, SOME_AXES),
    ),
    Operator("CumProd", [T.KEEPS_TYPE, T.PLAIN_ARITHMETIC, T.WIDENING], cost=costs.per_element(1)),
    Operator(
        "CumSum",
        [T.KEEPS_TYPE, T.PLAIN_ARITHMETIC, T.ROUNDS, T.SUMS, T.WIDENING],
        contents=arithmetic.cumulative_sum,
        cost=costs.per_element(1),
        input_ranks={1: 0},
        sample=Recipe(draw_cumulative, NUMBERS, SOME_AXES),
    ),
    Operator("LogCumSumExp", [T.KEEPS_TYPE], cost=costs.per_element(1)),
    Operator(
        "ReduceL1",
        [T.REDUCTION, T.ROUNDS, T.WIDENING],
        expansion=expansions.reductions.reduce_l1,
        shape=reductions.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, FLOATS, SOME_AXES),
    ),
    Operator(
        "ReduceL2",
        [T.REDUCTION, T.ROUNDS, T.NEEDS_FLOAT32],
        expansion=expansions.reductions.reduce_l2,
        shape=reductions.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, FLOATS, SOME_AXES),
    ),
    Operator(
        "ReduceLogSum",
        [T.REDUCTION, T.ROUNDS, T.NEEDS_FLOAT32],
        expansion=expansions.reductions.reduce_log_sum,
        shape=reductions.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, FLOATS, SOME_AXES),
    ),
    Operator(
        "ReduceLogSumExp",
        [T.REDUCTION, T.ROUNDS, T.NEEDS_FLOAT32],
        expansion=expansions.reductions.reduce_log_sum_exp,
        shape=reductions.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, FLOATS, SOME_AXES),
    ),
    Operator(
        "ReduceMax",
        [T.REDUCTION, T.CORRECTLY_ROUNDED, T.SELECTS],
        expansion=expansions.reductions.reduce_max,
        shape=reductions.reduce,
        contents=arithmetic.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, NUMBERS, SOME_AXES),
    ),
    Operator(
        "ReduceMean",
        [T.REDUCTION, T.ROUNDS, T.SUMS],
        expansion=expansions.reductions.reduce_mean,
        shape=reductions.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, NUMBERS, SOME_AXES),
    ),
    Operator(
        "ReduceMin",
        [T.REDUCTION, T.CORRECTLY_ROUNDED, T.SELECTS],
        expansion=expansions.reductions.reduce_min,
        shape=reductions.reduce,
        contents=arithmetic.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, NUMBERS, SOME_AXES),
    ),
    Operator(
        "ReduceProd",
        [T.REDUCTION, T.ROUNDS, T.WIDENING],
        shape=reductions.reduce,
        contents=arithmetic.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, FLOATS, SOME_AXES),
    ),
    Operator(
        "ReduceSum",
        [T.REDUCTION, T.ROUNDS, T.SUMS, T.WIDENING],
        shape=reductions.reduce,
        contents=arithmetic.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, NUMBERS, SOME_AXES),
    ),
    Operator(
        "ReduceSumSquare",
        [T.REDUCTION, T.ROUNDS, T.WIDENING],
        expansion=expansions.reductions.reduce_sum_square,
        shape=reductions.reduce,
        input_ranks={1: 1},
        sample=Recipe(draw_reduction, FLOATS, SOME_AXES),
    ),
    Operator(
        "TopK",
        [T.DISCRETE, T.ORDERS],
        shape=indexing.top_k,
        cost=costs.per_input_element,
        input_ranks={1: 1},
        sample=Recipe(draw_top_k, NUMBERS, SOME_AXES),
    ),
]
