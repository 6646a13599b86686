"""Constant folding, within the size budget."""

from graphopt.passes.folding.fold import fold_constants

__all__ = ["fold_constants"]
