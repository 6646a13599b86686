"""onnxruntime's `com.microsoft` operators. They are defined with the public API alone, as a plugin's would be."""

from graphopt.ops.microsoft import (  # noqa: F401
    attention,
    block_gather,
    block_products,
    fused_products,
    gelus,
    group_query_attention,
    integer_products,
    normalizations,
    qlinear,
    qlinear_pools,
    quantization,
    quantized_lstm,
    rotary,
)
from graphopt.ops.microsoft.domain import MICROSOFT

__all__ = ["MICROSOFT"]
