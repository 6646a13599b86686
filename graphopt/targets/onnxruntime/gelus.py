"""Gelu at any opset, and with the bias before it."""

from graphopt.ir import Value
from graphopt.ops.microsoft.gelus import BiasGelu, FastGelu, Gelu
from graphopt.passes.common.axes import static_size
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.views import reshape
from graphopt.passes.fusions.activations import GELU, gelu_source
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type
from graphopt.rewrite import Match, Ops, P, known, require, rule
from graphopt.targets.onnxruntime.biases import without_bias


@rule(GELU, exact=False)
def fuse_contrib_gelu(m: Match, op: Ops) -> Value:
    """Before opset 20, Gelu is `com.microsoft`'s, and its approximation by tanh is FastGelu."""
    require(op.opset < 20, "the opset has Gelu")
    source, function = gelu_source(m)
    require(known(source.rank, "the rank"), "FastGelu refuses a scalar")
    return FastGelu(op, source) if function.op == "Tanh" else Gelu(op, source)


x = P.var("x")


@rule(P.Gelu(x) | P.op([Gelu, FastGelu], x), exact=False)
def absorb_gelu_bias(m: Match, op: Ops) -> Value:
    """A Gelu after a MatMul and its bias is BiasGelu, or FastGelu with a bias."""
    require_fusable_type(m[x])
    source, bias = without_bias(m[x])
    require(m[x].sole_user and made_by(source, "MatMul"), "onnxruntime may fuse the bias into what comes before")
    bias = reshape(op, known(bias, "a bias"), (static_size(source, -1),))
    by_tanh = m.root.op == FastGelu.op or m.root.get("approximate", "none") == "tanh"
    return FastGelu(op, source, bias) if by_tanh else BiasGelu(op, source, bias)
