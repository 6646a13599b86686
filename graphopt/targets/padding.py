"""Negative padding. tract 0.23 crashes on it, and MNN 3.6 crashes or gives wrong values."""

from graphopt.ir import Node, Value
from graphopt.rewrite import Match, Ops, P, require, rule

_NO_END = 2**31 - 1

x = P.var("x")
pad = P.Pad(x, mode="constant")


def crops(node: Node) -> str | None:
    if node.op != "Pad":
        return None
    amounts = node.get("pads") or node.operands[1].ints or ()
    return "Pad by a negative amount is not supported" if min(amounts, default=0) < 0 else None


@rule(pad, opset=11, grows=True, trust_shape=True)
def crop_with_slice(m: Match, op: Ops) -> Value:
    """A Pad by negative amounts is a Pad by the others, and then a Slice."""
    node, amounts = m.root, m[pad].pads
    require(crops(node), "it does not crop")
    half = len(amounts) // 2
    padded = m[x]
    if max(amounts) > 0:
        padded = op.like(node, padded, [max(amount, 0) for amount in amounts], *node.inputs[2:])
    starts = [max(-amount, 0) for amount in amounts[:half]]
    ends = [amount if amount < 0 else _NO_END for amount in amounts[half:]]
    return op.Slice(padded, starts, ends, node.input(3) or list(range(half)))
