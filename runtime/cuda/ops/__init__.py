"""Operators with CUDA kernels or cuBLAS calls of their own."""

from graphopt.runtime.cuda.ops import attention, convolution, products, quantized, recurrent, rows
from graphopt.runtime.cuda.ops.registry import BINDERS

__all__ = ["BINDERS", "attention", "convolution", "products", "quantized", "recurrent", "rows"]
