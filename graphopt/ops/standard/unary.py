"""Functions of one operand."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops.samplers.base import BOOLS, FLOATS, INTEGERS, NUMBERS, Recipe
from graphopt.ops.samplers.elementwise import draw_is_inf, draw_unary
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import arithmetic

OPERATORS: Definitions = [
    Operator(
        "Abs",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.IGNORES_ZERO_SIGN],
        expansion=expansions.elementwise.absolute,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_unary, NUMBERS),
    ),
    Operator("Acos", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS]),
    Operator("Acosh", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS]),
    Operator("Asin", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS]),
    Operator("Asinh", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_unary, FLOATS)),
    Operator("Atan", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.BOUNDED], sample=Recipe(draw_unary, FLOATS)),
    Operator("Atanh", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS]),
    Operator("BitwiseNot", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS], sample=Recipe(draw_unary, INTEGERS)),
    Operator(
        "Ceil",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE],
        expansion=expansions.elementwise.ceil,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Cos",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.PERIODIC, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.BOUNDED],
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Cosh",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.IGNORES_ZERO_SIGN, T.WIDENING],
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Erf",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.BOUNDED],
        expansion=expansions.activations.erf,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Exp",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.APPROXIMATED, T.IGNORES_ZERO_SIGN, T.WIDENING],
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Expm1", [T.ELEMENTWISE, T.KEEPS_TYPE, T.APPROXIMATED, T.WIDENING], expansion=expansions.elementwise.expm1
    ),
    Operator(
        "Floor",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE],
        expansion=expansions.elementwise.floor,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator("IsInf", [T.ELEMENTWISE], expansion=expansions.elementwise.is_inf, sample=Recipe(draw_is_inf, FLOATS)),
    Operator("IsNaN", [T.ELEMENTWISE], expansion=expansions.elementwise.is_nan, sample=Recipe(draw_unary, FLOATS)),
    Operator("Log", [T.ELEMENTWISE, T.KEEPS_TYPE, T.APPROXIMATED, T.NARROWING], sample=Recipe(draw_unary, FLOATS)),
    Operator(
        "Log1p", [T.ELEMENTWISE, T.KEEPS_TYPE, T.APPROXIMATED, T.NARROWING], expansion=expansions.elementwise.log1p
    ),
    Operator(
        "Neg",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.KEEPS_ZEROS],
        expansion=expansions.elementwise.neg,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_unary, NUMBERS),
    ),
    Operator(
        "Not",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS],
        contents=arithmetic.elementwise,
        sample=Recipe(draw_unary, BOOLS),
    ),
    Operator(
        "Reciprocal",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.ROUNDS, T.WIDENING],
        expansion=expansions.elementwise.reciprocal,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Round",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE],
        expansion=expansions.elementwise.round_to_even,
        sample=Recipe(draw_unary, FLOATS),
    ),
    Operator(
        "Sign",
        [T.ELEMENTWISE, T.KEEPS_TYPE, T.DISCRETE, T.BOUNDED],
        expansion=expansions.elementwise.sign,
        contents=arithmetic.elementwise,
        sample=Recipe(draw_unary, NUMBERS),
    ),
    Operator("Sin", [T.ELEMENTWISE, T.KEEPS_TYPE, T.PERIODIC, T.ROUNDS, T.BOUNDED], sample=Recipe(draw_unary, FLOATS)),
    Operator("Sinh", [T.ELEMENTWISE, T.KEEPS_TYPE, T.ROUNDS, T.WIDENING], sample=Recipe(draw_unary, FLOATS)),
    Operator("Sqrt", [T.ELEMENTWISE, T.KEEPS_TYPE, T.CORRECTLY_ROUNDED, T.ROUNDS], sample=Recipe(draw_unary, FLOATS)),
    Operator("Tan", [T.ELEMENTWISE, T.KEEPS_TYPE, T.PERIODIC, T.ROUNDS], expansion=expansions.elementwise.tan),
]
