"""For each operator, a way to complete a node around a given first operand."""

from graphopt.testing.generation.recipes import control_flow, elementwise, layers, movement  # noqa: F401
from graphopt.testing.generation.recipes.base import RECIPES, Call, Recipe, grow

__all__ = ["RECIPES", "Call", "Recipe", "grow"]
