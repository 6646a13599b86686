"""Symbolic shape inference: the *facts* of each value, which are its type, its shape and short integer contents.

Other packages use only the names here, apart from the operators' definitions.
"""

from graphopt.shapes.declaring import Declarer
from graphopt.shapes.inference import Inference, common_shape_rule, expand, infer_shapes
from graphopt.shapes.rules.indexing import known_slice_bounds

__all__ = [
    "Declarer",
    "Inference",
    "common_shape_rule",
    "expand",
    "infer_shapes",
    "known_slice_bounds",
]
