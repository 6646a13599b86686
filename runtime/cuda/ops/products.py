"""MatMul and Gemm on floats."""

from __future__ import annotations

from graphopt.ir import Node
from graphopt.runtime.cuda.elementwise import scaled_sum
from graphopt.runtime.cuda.gpu import DeviceArray, Gpu
from graphopt.runtime.cuda.matmul import matmul
from graphopt.runtime.cuda.ops.registry import float_type, tuned
from graphopt.runtime.registry import Step


@tuned("MatMul")
def bind_matmul(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    def step(a: DeviceArray, b: DeviceArray) -> DeviceArray:
        if a.ndim > 1 and b.ndim > 1:
            return matmul(gpu, a, b)
        if not a.ndim or not b.ndim:
            return shared(a, b)
        y = matmul(gpu, a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
        return y.reshape(y.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))

    return step if float_type(node) else None


@tuned("Gemm")
def bind_gemm(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    dtype = float_type(node)
    if dtype is None:
        return None
    alpha, beta, flip_a, flip_b = (node.get(name) for name in ("alpha", "beta", "transA", "transB"))
    add_bias = scaled_sum(gpu, dtype, beta)

    def step(a: DeviceArray, b: DeviceArray, c: DeviceArray | None = None) -> DeviceArray:
        if a.ndim != 2 or b.ndim != 2 or not alpha:  # cuBLAS would not look at a NaN that it is to multiply by zero
            return shared(a, b, c)
        product = matmul(gpu, a.T if flip_a else a, b.T if flip_b else b, alpha)
        y = product if c is None or not beta else add_bias(product, c)
        if y.shape != product.shape:
            raise ValueError("C does not broadcast to the product")
        return y

    return step
