"""Symbolic inference: the element type, the shape and, for short integer tensors, the contents of every value."""

from graphopt.shapes.inference import Inference, infer_shapes

__all__ = ["Inference", "infer_shapes"]
