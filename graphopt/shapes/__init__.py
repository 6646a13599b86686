"""Symbolic shape inference: the *facts* of each value, which are its type, its shape and short integer contents.

Other packages use only the names here, apart from the operators' definitions.
"""

from graphopt.shapes.declaring import Declarer
from graphopt.shapes.inference import Inference, common_shape_rule, expand, infer_shapes
from graphopt.shapes.integers import limits
from graphopt.shapes.recording import without_shape
from graphopt.shapes.refutation import always_fails, cannot_run
from graphopt.shapes.rules.indexing import known_slice_bounds, runs_back_to_the_end

__all__ = [
    "Declarer",
    "Inference",
    "always_fails",
    "cannot_run",
    "common_shape_rule",
    "expand",
    "infer_shapes",
    "known_slice_bounds",
    "limits",
    "runs_back_to_the_end",
    "without_shape",
]
