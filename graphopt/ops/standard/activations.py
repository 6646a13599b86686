"""Activation functions."""

from graphopt.builder.expansion import AnyOf
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import FLOATS, NUMBERS, SOME_AXES, Recipe
from graphopt.ops.samplers.elementwise import (
    draw_clip,
    draw_gelu,
    draw_hard_sigmoid,
    draw_prelu,
    draw_sloped,
    draw_softmax,
    draw_unary,
)
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import arithmetic, elementwise

OPERATORS: Definitions = [
    Operator(
        "Celu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS],
        expansion=expansions.activations.celu,
        sample=Recipe(draw_sloped, FLOATS),
    ),
    Operator(
        "Clip",
        [T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.SELECTS, T.NARROWING],
        expansion=expansions.elementwise.clip,
        contents=arithmetic.clip,
        cost=costs.per_element(1),
        input_ranks={1: 0, 2: 0},
        sample=Recipe(draw_clip, NUMBERS),
    ),
    Operator(
        "Elu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS],
        expansion=expansions.activations.elu,
        sample=Recipe(draw_sloped, FLOATS),
    ),
    Operator(
        "Gelu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS],
        expansion=expansions.activations.gelu,
        sample=Recipe(draw_gelu, FLOATS),
    ),
    Operator(
        "HardSigmoid",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.PLAIN_ARITHMETIC, T.ROUNDS, T.SELECTS, T.BOUNDED],
        expansion=expansions.activations.hard_sigmoid,
        sample=Recipe(draw_hard_sigmoid, FLOATS),
    ),
    Operator(
        "HardSwish",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.SELECTS],
        expansion=expansions.activations.hard_swish,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Hardmax",
        [T.KEEPS_TYPE, T.DISCRETE, T.ORDERS],
        cost=costs.per_element(1),
        sample=Recipe(draw_softmax, FLOATS, SOME_AXES),
    ),
    Operator(
        "LeakyRelu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.ROUNDS],
        expansion=expansions.activations.leaky_relu,
        sample=Recipe(draw_sloped, FLOATS),
    ),
    Operator(
        "LogSoftmax",
        [T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.NARROWING],
        expansion=expansions.reductions.log_softmax,
        cost=costs.per_element(5),
        sample=Recipe(draw_softmax, FLOATS, SOME_AXES),
    ),
    Operator(
        "Mish",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS],
        expansion=expansions.activations.mish,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "PRelu",
        [T.CORRECTLY_ROUNDED, T.MIXES],
        expansion=AnyOf(expansions.activations.prelu_by_parts, expansions.activations.prelu_by_choice),
        shape=elementwise.prelu,
        cost=costs.per_element(1),
        sample=Recipe(draw_prelu, FLOATS),
    ),
    Operator(
        "Relu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.SELECTS],
        expansion=expansions.activations.relu,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_unary, NUMBERS),
    ),
    Operator(
        "Selu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS],
        expansion=expansions.activations.selu,
        sample=Recipe(draw_sloped, FLOATS),
    ),
    Operator("Shrink", [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE, T.ROUNDS], expansion=expansions.activations.shrink),
    Operator(
        "Sigmoid",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.BOUNDED],
        expansion=AnyOf(expansions.activations.sigmoid_by_exp, expansions.activations.sigmoid_by_tanh),
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Softmax",
        [T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.BOUNDED],
        expansion=expansions.reductions.softmax,
        cost=costs.per_element(5),
        sample=Recipe(draw_softmax, FLOATS, SOME_AXES),
    ),
    Operator(
        "Softplus",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN],
        expansion=expansions.activations.softplus,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Softsign",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.BOUNDED],
        expansion=expansions.activations.softsign,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator("SwiGLU", [T.ROUNDS], expansion=expansions.activations.swiglu, cost=costs.per_element(1)),
    Operator("Swish", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], expansion=expansions.activations.swish),
    Operator(
        "Tanh",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.KEEPS_ZEROS, T.BOUNDED],
        expansion=expansions.activations.tanh,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "ThresholdedRelu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE],
        expansion=expansions.activations.thresholded_relu,
        sample=Recipe(draw_sloped, FLOATS),
    ),
]
