"""Matrix products and convolutions."""

from graphopt.ir import DType
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import FLOATS, IMAGES, SINGLE, Recipe
from graphopt.ops.samplers.layers import draw_convolution, draw_einsum, draw_gemm, draw_matmul
from graphopt.ops.standard import expansions
from graphopt.shapes.rules import reductions, windows

OPERATORS: Definitions = [
    Operator(
        "Conv",
        [T.CACHEABLE_SHAPE, T.WEIGHTED, T.SUMS],
        shape=windows.conv,
        cost=costs.product(costs.convolution, bias=2),
        sample=Recipe(draw_convolution, SINGLE, IMAGES),
    ),
    Operator("ConvInteger", [T.HEAVY], shape=windows.conv, cost=costs.product(costs.convolution)),
    Operator(
        "ConvTranspose",
        [T.WEIGHTED, T.SUMS],
        shape=windows.conv_transpose,
        cost=costs.product(costs.transposed_convolution, bias=2),
        sample=Recipe(draw_convolution, SINGLE, IMAGES),
    ),
    Operator("DeformConv", [T.HEAVY], shape=windows.conv, cost=costs.product(costs.convolution, bias=3)),
    Operator("Det", [T.WIDENING], shape=reductions.determinant, cost=costs.per_element(1)),
    Operator(
        "Einsum",
        [T.WEIGHTED, T.SUMS],
        expansion=expansions.products.einsum,
        shape=reductions.einsum,
        cost=costs.product(costs.einsum),
        sample=Recipe(draw_einsum, FLOATS, (2, 3)),
    ),
    Operator(
        "Gemm",
        [T.CACHEABLE_SHAPE, T.WEIGHTED, T.SUMS],
        expansion=expansions.products.gemm,
        shape=reductions.gemm,
        cost=costs.product(costs.matrix_product, bias=2),
        sample=Recipe(draw_gemm, FLOATS, (2,)),
    ),
    Operator(
        "MatMul",
        [T.CACHEABLE_SHAPE, T.WEIGHTED, T.SUMS],
        shape=reductions.matmul,
        cost=costs.product(costs.matrix_product),
        sample=Recipe(draw_matmul, (*FLOATS, DType.INT32), (1, 2, 2, 2, 3, 3, 4)),
    ),
    Operator(
        "MatMulInteger", [T.CACHEABLE_SHAPE, T.HEAVY], shape=reductions.matmul, cost=costs.product(costs.matrix_product)
    ),
    Operator("QLinearConv", [T.HEAVY], shape=windows.conv, cost=costs.product(costs.convolution, bias=8)),
    Operator("QLinearMatMul", [T.HEAVY], shape=reductions.matmul, cost=costs.product(costs.matrix_product)),
]
