"""Raising a model's opset."""

from graphopt.passes.opset.conversion import check_opset, convert_opset

__all__ = ["check_opset", "convert_opset"]
