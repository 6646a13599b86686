"""Activation functions."""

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
from graphopt.shapes.rules import arithmetic, elementwise

OPERATORS: Definitions = [
    Operator("Celu", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_sloped, FLOATS)),
    Operator(
        "Clip",
        [T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.SELECTS, T.NARROWING],
        contents=arithmetic.clip,
        cost=costs.per_element(1),
        input_ranks={1: 0, 2: 0},
        sample=Recipe(draw_clip, NUMBERS),
    ),
    Operator("Elu", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_sloped, FLOATS)),
    Operator("Gelu", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_gelu, FLOATS)),
    Operator(
        "HardSigmoid",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.PLAIN_ARITHMETIC, T.ROUNDS, T.SELECTS, T.BOUNDED],
        sample=Recipe(draw_hard_sigmoid, FLOATS),
    ),
    Operator("HardSwish", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.SELECTS], sample=Recipe(draw_unary, FLOATS)),
    Operator(
        "Hardmax",
        [T.KEEPS_TYPE, T.DISCRETE, T.ORDERS],
        cost=costs.per_element(1),
        sample=Recipe(draw_softmax, FLOATS, SOME_AXES),
    ),
    Operator(
        "LeakyRelu", [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.ROUNDS], sample=Recipe(draw_sloped, FLOATS)
    ),
    Operator(
        "LogSoftmax",
        [T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.NARROWING],
        cost=costs.per_element(5),
        sample=Recipe(draw_softmax, FLOATS, SOME_AXES),
    ),
    Operator("Mish", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_unary, FLOATS)),
    Operator(
        "PRelu",
        [T.CORRECTLY_ROUNDED, T.MIXES],
        shape=elementwise.prelu,
        cost=costs.per_element(1),
        sample=Recipe(draw_prelu, FLOATS),
    ),
    Operator(
        "Relu",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.SELECTS],
        contents=arithmetic.elementwise,
        sample=Recipe(draw_unary, NUMBERS),
    ),
    Operator("Selu", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_sloped, FLOATS)),
    Operator("Shrink", [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE, T.ROUNDS]),
    Operator(
        "Sigmoid",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.BOUNDED],
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Softmax",
        [T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.BOUNDED],
        cost=costs.per_element(5),
        sample=Recipe(draw_softmax, FLOATS, SOME_AXES),
    ),
    Operator(
        "Softplus", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN], sample=Recipe(draw_unary, FLOATS)
    ),
    Operator("Softsign", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.BOUNDED], sample=Recipe(draw_unary, FLOATS)),
    Operator("SwiGLU", [T.ROUNDS], cost=costs.per_element(1)),
    Operator("Swish", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS]),
    Operator(
        "Tanh", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.KEEPS_ZEROS, T.BOUNDED], sample=Recipe(draw_unary, FLOATS)
    ),
    Operator("ThresholdedRelu", [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE], sample=Recipe(draw_sloped, FLOATS)),
]
