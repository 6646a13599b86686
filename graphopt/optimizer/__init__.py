"""`optimize`: from options to a pipeline, and from a source to its result."""

from graphopt.optimizer.entry import optimize, optimize_in_place
from graphopt.optimizer.options import Options

__all__ = ["Options", "optimize", "optimize_in_place"]
