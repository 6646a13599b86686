"""onnxruntime's `com.microsoft` operators. They are defined with the public API alone, as a plugin's would be."""

from graphopt.ops.microsoft import block_gather, block_products  # noqa: F401
from graphopt.ops.microsoft.domain import MICROSOFT

__all__ = ["MICROSOFT"]
