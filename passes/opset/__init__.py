"""Raising and lowering a model's opset."""

from graphopt.passes.opset.conversion import check_opset, convert_opset
from graphopt.passes.opset.lowering import LoweringError

__all__ = ["LoweringError", "check_opset", "convert_opset"]
