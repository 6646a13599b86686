"""Forms that MNN gets wrong, and those that it gets right."""

import math

from graphopt.ir import DType, Node, Value
from graphopt.ir.traits import Trait
from graphopt.ops.standard.expansions.support import along
from graphopt.passes.fusions.activations import GELU, gelu_source
from graphopt.rewrite import Match, Ops, P, Rewriter, known, node_rule, require, rule
from graphopt.targets.recurrent_cells import write_as_loop

x = P.var("x")


def casts_to_bool(node: Node) -> str | None:
    """MNN 3.6 takes it for a Cast to int32: 0.5 becomes false, and 2 stays 2."""
    is_wrong = node.op == "Cast" and node.output.dtype is DType.BOOL and node.operands[0].dtype is not DType.BOOL
    return "a Cast to bool is not supported" if is_wrong else None


@rule(P.Cast(x, to=DType.BOOL), grows=True)
def cast_to_nonzero(m: Match, op: Ops) -> Value:
    """A Cast to bool is `not x == 0`."""
    require(m[x].dtype is not DType.BOOL, "it does nothing")
    return op.Not(op.Equal(m[x], 0))


@rule(P.op(Trait.BROADCASTING), opset=8)
def unit_constants_to_scalars(m: Match, op: Ops) -> Value:
    """Drop the axes of a constant of one element. After a Conv, MNN 3.6 would apply it to the first channel alone."""
    node = m.root
    rank = max((value.rank or 0 for value in node.operands if not _is_unit(value)), default=0)
    operands = [
        op.constant(known(value.constant).reshaped(())) if _is_unit(value) and known(value.rank) <= rank else value
        for value in node.operands
    ]
    return op.like(node, *operands)


def _is_unit(value: Value) -> bool:
    return value.constant is not None and len(value.constant.shape) > 1 and math.prod(value.constant.shape) == 1


@node_rule("AveragePool", "LpPool", "MaxPool", "OneHot")
def spell_out_defaults(node: Node, rewriter: Rewriter) -> None:
    """Write a pool's strides and OneHot's axis explicitly. MNN 3.6 uses 0 as the default of both."""
    defaults = {"axis": -1} if node.op == "OneHot" else {"strides": [1] * len(node.get("kernel_shape"))}
    require(defaults.keys().isdisjoint(node.attributes), "they are spelled out")
    rewriter.begin(node)
    node.graph.set_attributes(node, defaults)


@node_rule("GRU", exact=False, late=True)
def gru_to_loop(node: Node, rewriter: Rewriter) -> None:
    """Write a GRU as a Loop. MNN 3.6 gets its own wrong from the second step on, with no error."""
    write_as_loop(node, rewriter)


@rule(GELU, exact=False)
def hide_exact_gelu(m: Match, op: Ops, *, everywhere: bool = False) -> Value:
    """Rewrite the Gelu of an image so that MNN 3.6 does not replace it with the tanh approximation.

    Through layers with no normalization between them, that error adds up to percents. Elsewhere it stays small, and
    MNN's Erf is seven times slower than the approximation, so only `everywhere` hides those too.
    """
    source, curve = gelu_source(m)
    require(everywhere or (source.rank or 0) > 3, "it is not of an image")
    require(curve.op == "Erf" and not any(user.op == "Mul" for user in curve.output.users), "it is not such a Gelu")
    return op.Mul(source, op.Add(op.Mul(curve.output, 0.5), 0.5))


product = P.op({"ConvInteger", "MatMulInteger"})


@rule(P.Cast(product, to=DType.FLOAT), exact=False, grows=True, late=True, trust_shape=True)
def multiply_integers_as_floats(m: Match, op: Ops) -> Value:
    """A MatMulInteger or a ConvInteger whose result is cast to float works on floats. MNN 3.6 has neither."""
    node, factors = m[product].node, []
    is_conv = node.op == "ConvInteger"
    for slot, operand in enumerate(node.operands[:2]):
        factor, zero = op.Cast(operand, to=DType.FLOAT), node.input(slot + 2)
        if zero is not None and (zero.array is None or zero.array.any()):
            zero = op.Cast(zero, to=DType.FLOAT)
            is_vector = known(zero.rank, "the rank of the zero point") == 1 and zero.shape != (1,)
            if is_vector and slot == (1 if is_conv else 0):  # one for each filter, or for each row
                zero = along(op, zero, 0, known(operand.rank, "the rank") if is_conv else 2)
            factor = op.Sub(factor, zero)
        factors.append(factor)
    return op.node("Conv" if is_conv else "MatMul", *factors, **node.attributes).output
