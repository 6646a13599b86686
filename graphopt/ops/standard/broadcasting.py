"""Arithmetic, comparisons and logic on operands that broadcast."""

from graphopt.builder.expansion import AnyOf
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import BOOLS, FLOATS, INTEGERS, NUMBERS, Recipe
from graphopt.ops.samplers.elementwise import draw_binary, draw_mod, draw_pow, draw_variadic, draw_where
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import arithmetic

OPERATORS: Definitions = [
    Operator(
        "Add",
        [T.BROADCASTING, T.COMMUTATIVE, T.CORRECTLY_ROUNDED, T.MIXES, T.KEEPS_ZEROS],
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "And",
        [T.BROADCASTING, T.COMMUTATIVE],
        expansion=expansions.elementwise.logical_and,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, BOOLS),
    ),
    Operator("BitShift", [T.BROADCASTING]),
    Operator("BitwiseAnd", [T.BROADCASTING, T.COMMUTATIVE], sample=Recipe(draw_binary, INTEGERS)),
    Operator("BitwiseOr", [T.BROADCASTING, T.COMMUTATIVE], sample=Recipe(draw_binary, INTEGERS)),
    Operator("BitwiseXor", [T.BROADCASTING, T.COMMUTATIVE], sample=Recipe(draw_binary, INTEGERS)),
    Operator(
        "Div",
        [T.BROADCASTING, T.CORRECTLY_ROUNDED, T.MIXES],
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "Equal",
        [T.BROADCASTING, T.COMMUTATIVE, T.DISCRETE, T.IGNORES_ZERO_SIGN],
        expansion=expansions.elementwise.equal,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary),
    ),
    Operator(
        "Greater",
        [T.BROADCASTING, T.DISCRETE, T.IGNORES_ZERO_SIGN],
        expansion=expansions.elementwise.greater,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "GreaterOrEqual",
        [T.BROADCASTING, T.DISCRETE, T.IGNORES_ZERO_SIGN],
        expansion=expansions.elementwise.greater_or_equal,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "Less",
        [T.BROADCASTING, T.DISCRETE, T.IGNORES_ZERO_SIGN],
        expansion=expansions.elementwise.less,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "LessOrEqual",
        [T.BROADCASTING, T.DISCRETE, T.IGNORES_ZERO_SIGN],
        expansion=expansions.elementwise.less_or_equal,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "Max",
        [T.BROADCASTING, T.CORRECTLY_ROUNDED, T.SELECTS],
        expansion=AnyOf(expansions.elementwise.max_by_clip, expansions.elementwise.max_by_choice),
        contents=arithmetic.elementwise,
        cost=costs.variadic,
        sample=Recipe(draw_variadic, NUMBERS),
    ),
    Operator(
        "Mean",
        [T.BROADCASTING, T.PLAIN_ARITHMETIC, T.MIXES],
        expansion=expansions.elementwise.mean_of,
        cost=costs.variadic,
        sample=Recipe(draw_variadic, FLOATS),
    ),
    Operator(
        "Min",
        [T.BROADCASTING, T.CORRECTLY_ROUNDED, T.SELECTS],
        expansion=AnyOf(expansions.elementwise.min_by_clip, expansions.elementwise.min_by_choice),
        contents=arithmetic.elementwise,
        cost=costs.variadic,
        sample=Recipe(draw_variadic, NUMBERS),
    ),
    Operator(
        "Mod",
        [T.BROADCASTING, T.DISCRETE],
        expansion=expansions.elementwise.mod,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_mod, NUMBERS),
    ),
    Operator(
        "Mul",
        [T.BROADCASTING, T.COMMUTATIVE, T.CORRECTLY_ROUNDED, T.MIXES, T.KEEPS_ZEROS],
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "Or",
        [T.BROADCASTING, T.COMMUTATIVE],
        expansion=expansions.elementwise.logical_or,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, BOOLS),
    ),
    Operator(
        "Pow",
        [T.BROADCASTING, T.APPROXIMATED, T.WIDENING],
        expansion=expansions.elementwise.power,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_pow, FLOATS),
    ),
    Operator(
        "Sub",
        [T.BROADCASTING, T.CORRECTLY_ROUNDED, T.MIXES, T.KEEPS_ZEROS],
        expansion=expansions.elementwise.sub,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, NUMBERS),
    ),
    Operator(
        "Sum",
        [T.BROADCASTING, T.PLAIN_ARITHMETIC, T.MIXES],
        expansion=expansions.elementwise.sum_of,
        contents=arithmetic.elementwise,
        cost=costs.variadic,
        sample=Recipe(draw_variadic, FLOATS),
    ),
    Operator(
        "Where",
        [T.BROADCASTING, T.COPYING, T.KEEPS_ZEROS],
        contents=arithmetic.where,
        cost=costs.per_element(1),
        sample=Recipe(draw_where, is_indirect=True),
    ),
    Operator(
        "Xor",
        [T.BROADCASTING, T.COMMUTATIVE],
        expansion=expansions.elementwise.xor,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_binary, BOOLS),
    ),
]
