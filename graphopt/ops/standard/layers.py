"""Normalizations, recurrent layers, attention and losses."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import FLOATS, IMAGES, SINGLE, SOME_AXES, Recipe
from graphopt.ops.samplers.elementwise import draw_unary
from graphopt.ops.samplers.layers import (
    draw_batch_normalization,
    draw_instance_normalization,
    draw_layer_normalization,
    draw_lp_normalization,
)
from graphopt.ops.standard import expansions
from graphopt.shapes import element_types
from graphopt.shapes.rules import elementwise, layers

OPERATORS: Definitions = [
    Operator(
        "Attention",
        [T.WEIGHTED, T.SUMS],
        expansion=expansions.attention.attention,
        shapes=layers.attention,
        cost=costs.product(costs.attention),
    ),
    Operator(
        "BatchNormalization",
        [T.CACHEABLE_SHAPE, T.MIXES],
        expansion=expansions.normalizations.batch_normalization,
        shapes=layers.batch_normalization,
        cost=costs.per_element(2),
        sample=Recipe(draw_batch_normalization, FLOATS, (2, 3, 4, 4)),
    ),
    Operator("CausalConvWithState"),
    Operator(
        "Dropout",
        [T.COPYING],
        expansion=expansions.elementwise.dropout,
        shape=elementwise.same_shape,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator("GRU", [T.WEIGHTED], shapes=layers.recurrent, cost=costs.product(costs.recurrent)),
    Operator("GeGLU", expansion=expansions.activations.geglu, cost=costs.per_element(1)),
    Operator(
        "GroupNormalization",
        [T.KEEPS_TYPE, T.NORMALIZATION],
        expansion=expansions.normalizations.group_normalization,
        cost=costs.per_element(7),
    ),
    Operator("GroupedMatMul"),
    Operator(
        "InstanceNormalization",
        [T.KEEPS_TYPE, T.NORMALIZATION],
        expansion=expansions.normalizations.instance_normalization,
        cost=costs.per_element(7),
        sample=Recipe(draw_instance_normalization, SINGLE, IMAGES),
    ),
    Operator("LRN", [T.KEEPS_TYPE, T.ROUNDS], cost=costs.per_element(1)),
    Operator("LSTM", [T.WEIGHTED], shapes=layers.recurrent, cost=costs.product(costs.recurrent)),
    Operator(
        "LayerNormalization",
        [T.CACHEABLE_SHAPE, T.NORMALIZATION],
        expansion=expansions.normalizations.layer_normalization,
        dtypes=element_types.stashed,
        shapes=layers.layer_normalization,
        cost=costs.per_element(7),
        sample=Recipe(draw_layer_normalization, FLOATS, SOME_AXES),
    ),
    Operator("LinearAttention"),
    Operator(
        "LpNormalization",
        [T.KEEPS_TYPE, T.ROUNDS, T.NARROWING, T.NEEDS_FLOAT32],
        expansion=expansions.normalizations.lp_normalization,
        cost=costs.per_element(3),
        sample=Recipe(draw_lp_normalization, FLOATS, SOME_AXES),
    ),
    Operator(
        "MeanVarianceNormalization",
        [T.KEEPS_TYPE, T.ROUNDS, T.NEEDS_FLOAT32],
        expansion=expansions.normalizations.mean_variance_normalization,
        cost=costs.per_element(5),
    ),
    Operator("NegativeLogLikelihoodLoss", [T.NEEDS_FLOAT32], shapes=layers.loss, cost=costs.per_element(1)),
    Operator("Pack", cost=costs.per_element(1)),
    Operator(
        "RMSNormalization",
        [T.NORMALIZATION],
        expansion=expansions.normalizations.rms_normalization,
        shape=elementwise.same_shape,
        cost=costs.per_element(4),
        sample=Recipe(draw_layer_normalization, FLOATS, SOME_AXES),
    ),
    Operator("RNN", [T.WEIGHTED], shapes=layers.recurrent, cost=costs.product(costs.recurrent)),
    Operator(
        "RotaryEmbedding",
        [T.KEEPS_TYPE, T.MIXES],
        expansion=expansions.attention.rotary_embedding,
        cost=costs.per_element(3),
    ),
    Operator("SoftmaxCrossEntropyLoss", [T.NEEDS_FLOAT32], shapes=layers.loss, cost=costs.per_element(1)),
    Operator("Unpack", cost=costs.per_element(1)),
]
