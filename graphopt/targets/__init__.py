"""What a model is optimized for. Each built-in target is the `TARGET` of the module of its name."""

from graphopt.manager.target import Target
from graphopt.targets.limits import attribute_values, constant_inputs
from graphopt.targets.lookup import BUILT_IN, find_target

__all__ = ["BUILT_IN", "Target", "attribute_values", "constant_inputs", "find_target"]
