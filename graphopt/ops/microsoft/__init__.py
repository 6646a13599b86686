"""onnxruntime's `com.microsoft` operators. They are defined with the public API alone, as a plugin's would be."""

from graphopt.ops.microsoft import (  # noqa: F401
    block_gather,
    block_products,
    integer_products,
    qlinear,
    qlinear_pools,
    quantization,
    quantized_lstm,
)
from graphopt.ops.microsoft.domain import MICROSOFT

__all__ = ["MICROSOFT"]
