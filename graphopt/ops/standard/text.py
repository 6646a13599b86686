"""Operators on strings."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ops import costs
from graphopt.shapes.rules import elementwise

OPERATORS: Definitions = [
    Operator("RegexFullMatch", shape=elementwise.same_shape),
    Operator("StringConcat", shape=elementwise.broadcasting, cost=costs.per_element(1)),
    Operator("StringNormalizer", cost=costs.per_element(1)),
    Operator("StringSplit", cost=costs.per_element(1)),
    Operator("TfIdfVectorizer"),
]
