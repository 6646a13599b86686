"""Graph surgery: build a model, add pre- and postprocessing, and merge, split or outline models."""

from graphopt.surgery.building import new_model
from graphopt.surgery.cutting import extract, partitions, split
from graphopt.surgery.interface import expose, insert_after, postprocess, preprocess, rename
from graphopt.surgery.merging import embed, merge
from graphopt.surgery.outlining import outline

__all__ = [
    "embed",
    "expose",
    "extract",
    "insert_after",
    "merge",
    "new_model",
    "outline",
    "partitions",
    "postprocess",
    "preprocess",
    "rename",
    "split",
]
