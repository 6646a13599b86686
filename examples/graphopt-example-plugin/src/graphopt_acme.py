"""A graphopt plugin with an operator of its own, `acme::ConvRelu`, and the rule that forms it."""

from typing import Any

from graphopt import Value
from graphopt.ops import Domain
from graphopt.rewrite import Match, Ops, P, rule

acme = Domain("acme")


@acme.operator(sample="Conv")
def ConvRelu(op: Ops, x: Value, w: Value, b: Value | None = None, **attributes: Any) -> Value:
    """A convolution and a Relu in one. It takes the attributes of Conv."""
    return op.Relu(op.Conv(x, w, b, **attributes))


x, w, b = P.var("x"), P.var("w"), P.var("b")
conv = P.Conv(x, w, P.maybe(b))


@rule(P.Relu(conv))
def fuse_conv_relu(m: Match, op: Ops) -> Value:
    """A Relu after a Conv is a ConvRelu."""
    return ConvRelu(op, m[x], m[w], m.get(b), **m[conv].node.attributes)
