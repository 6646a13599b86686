"""Gemm fusion: matrix products absorb the Add after them and the Transposes before them."""

from graphopt.ir import Node, Value
from graphopt.ir.dims import fits_within
from graphopt.ops import Trait
from graphopt.passes.common.constants import is_dense, is_zero
from graphopt.passes.common.neighbours import reads_quantized
from graphopt.passes.weights.affine import FLOATS, is_inference
from graphopt.passes.weights.edits import may_rewrite
from graphopt.rewrite import Match, Ops, P, known, require, rule

a, b, c, d, addend = P.var("a"), P.var("b"), P.var("c"), P.var("d"), P.var("addend")
product = P.op({"MatMul", "Gemm"}, a, b)


def _require_matrices(node: Node) -> None:
    """Decline unless a MatMul or a Gemm can be written as a Gemm, and loses nothing by it."""
    require(node.output.dtype in FLOATS, "it is not of a float type")
    require(all(value.rank == 2 for value in node.operands[:2]), "an operand is not a matrix")
    require(node.op == "Gemm" or not reads_quantized(node), "runtimes have kernels of their own for a quantized MatMul")


def _gives_matrix(node: Node) -> bool:
    return node.output.rank in (2, None)


def _require_bare(node: Node) -> None:
    """Decline unless it is a product of matrices and nothing more. Before opset 11 such a Gemm adds a zero."""
    _require_matrices(node)
    require(node.input(2) is None or is_zero(node.operands[2]), "it has an addend already")


def _gemm(op: Ops, node: Node, *inputs: Value | None, **changes: float) -> Value:
    """A Gemm with the attributes of a MatMul or a Gemm. Before opset 11 it must have an addend."""
    operands = [*inputs, None][:3]
    if operands[2] is None and op.opset < 11:
        operands[2] = op.constant(0, node.output.dtype)
    return op.node("Gemm", *operands, **{**node.attributes, **changes}).output


@rule(P.Add(product, addend) | P.Sub(product, addend), exact=False, trust_shape=True, when=_gives_matrix)
def add_into_gemm(m: Match, op: Ops) -> Value:
    """`a @ b + c` on matrices is one Gemm, with a constant or a computed `c`."""
    node = m[product].node
    _require_bare(node)
    require(m[addend] is not node.output, "the product is added to itself")
    require(fits_within(m[addend].shape, node.output.shape), "the addend may enlarge the product")
    beta = {"beta": -1.0} if m.root.op == "Sub" else {"beta": 1.0} if "beta" in node.attributes else {}
    return _gemm(op, node, m[a], m[b], m[addend], **beta)


view, bias = P.op(Trait.RESHAPING, product), P.const("bias")


@rule(P.Add(view, bias), exact=False, trust_shape=True)
def bias_through_view_into_gemm(m: Match, op: Ops) -> Value:
    """A bias that is added after a product has been reshaped goes into its Gemm, if the last axis is the same."""
    node, shape = m[product].node, known(m[view].output.shape, "the shape")
    _require_bare(node)
    width = known(node.output.shape, "the shape")[-1]
    require(shape[-1:] == (width,) and m[bias].shape == (width,), "the bias does not lie along the product's columns")
    beta = {"beta": 1.0} if "beta" in node.attributes else {}
    return op.like(m[view].node, _gemm(op, node, m[a], m[b], m[bias], **beta), *m[view].inputs[1:])


outer = P.Gemm(c, d, product, beta=1.0)


@rule(P.Add(outer, addend), exact=False, trust_shape=True)
def add_into_inner_gemm(m: Match, op: Ops) -> Value:
    """`c @ d + a @ b + e`, as in a recurrent cell, is two Gemms."""
    node = m[product].node
    _require_bare(node)
    require(m[addend] not in (node.output, m[outer].output), "a product is added twice")
    require(node.output not in (m[c], m[d]), "the inner product is a factor too")
    require(fits_within(m[addend].shape, node.output.shape), "the addend may enlarge the product")
    beta = {"beta": 1.0} if "beta" in node.attributes else {}
    return op.like(m[outer].node, m[c], m[d], _gemm(op, node, m[a], m[b], m[addend], **beta))


left, right = P.Transpose(a, perm=[1, 0]), P.Transpose(b, perm=[1, 0])


@rule(
    P.op({"MatMul", "Gemm"}, left, b, P.maybe(c)) | P.op({"MatMul", "Gemm"}, a, right, P.maybe(c)),
    exact=False,
    shared=True,
    when=_gives_matrix,
)
def transpose_into_gemm(m: Match, op: Ops) -> Value:
    """A Gemm transposes its operands itself, so a tied weight is neither moved at run time nor stored twice."""
    _require_matrices(m.root)
    flag = "transA" if left in m else "transB"
    return _gemm(op, m.root, m[a], m[b], m.get(c), **{flag: int(not m.root.get(flag))})


@rule(P.Transpose(product, perm=[1, 0]), exact=False, when=_gives_matrix)
def transposed_product_to_gemm(m: Match, op: Ops) -> Value:
    """The transpose of `a @ b` is the product of the transposes, swapped, which is one Gemm."""
    node = m[product].node
    _require_bare(node)
    require(m[b].constant is None, "runtimes pack a constant ahead of time only on the right")
    return _gemm(op, node, m[b], m[a], transA=int(not node.get("transB")), transB=int(not node.get("transA")))


matmul = P.MatMul(a, b)


@rule(P.BatchNormalization(matmul), exact=False)
def matmul_to_gemm_before_normalization(m: Match, op: Ops) -> Value:
    """A MatMul before a BatchNormalization becomes a Gemm, which has a bias to fold it into."""
    _require_matrices(m[matmul].node)
    statistics = m.root.operands[1:]
    require(is_inference(m.root) and may_rewrite(m[b]) and all(map(is_dense, statistics)), "it cannot be folded")
    return op.like(m.root, _gemm(op, m[matmul].node, m[a], m[b]), *statistics)


RULES = [
    add_into_gemm,
    bias_through_view_into_gemm,
    add_into_inner_gemm,
    transpose_into_gemm,
    transposed_product_to_gemm,
    matmul_to_gemm_before_normalization,
]
