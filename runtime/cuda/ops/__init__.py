"""Operators with CUDA kernels or cuBLAS calls of their own."""

from graphopt.runtime.cuda.ops import convolution, products, quantized, recurrent, rows
from graphopt.runtime.cuda.ops.registry import BINDERS

__all__ = ["BINDERS", "convolution", "products", "quantized", "recurrent", "rows"]
