"""Pools and convolutions over an axis that was added only for them."""

from typing import Any

from graphopt.ir import Node, Value
from graphopt.ops import Trait
from graphopt.passes.common.views import reshape
from graphopt.passes.weights.edits import may_rewrite
from graphopt.rewrite import Match, Ops, P, known, require, rule

x, weight, bias = P.var("x"), P.const("weight"), P.var("bias")
widened = P.op(Trait.RESHAPING, x).shared()
window = P.op({"AveragePool", "MaxPool"}, widened) | P.op({"Conv", "ConvTranspose"}, widened, weight, P.maybe(bias))


@rule(P.op(Trait.RESHAPING, window), exact=False, late=True)
def drop_unit_axis(m: Match, op: Ops) -> Value:
    """A convolution or a pool between views that add and remove an axis of size 1 works without that axis."""
    node = known(m.value(window).producer)
    inner, result = known(node.operands[0].shape, "the shape"), known(node.output.shape, "the shape")
    require(len(inner) == 4 and len(node.outputs) == 1, "it is not over an image, or gives positions")
    kernel = known(m[weight].constant).shape[2:] if weight in m else node.get("kernel_shape")
    pads = node.get("pads", (0,) * 4)
    idle = [
        axis for axis in (0, 1) if inner[2 + axis] == result[2 + axis] == kernel[axis] == 1 and not any(pads[axis::2])
    ]
    require(idle and not any(node.get("output_padding", ())), "it works along both axes")
    kept = 1 - idle[0]
    require(m[x].shape == (*inner[:2], inner[2 + kept]), "the view does more than add the axis")
    constants = []
    if weight in m:
        require(may_rewrite(m[weight]), "the weight is shared")
        tensor = known(m[weight].constant)
        constants = [op.constant(tensor.reshaped((*tensor.shape[:2], kernel[kept]))), m.get(bias)]
    return reshape(op, op.like(node, m[x], *constants, **_along(node, kept)), known(m.root.output.shape, "the shape"))


def _along(node: Node, axis: int) -> dict[str, Any]:
    """The attributes that have an entry for each of two spatial axes, for one of them."""
    require(len(node.get("output_shape", (0, 0))) == 2, "its output shape names all axes")
    return {name: content[axis::2] for name, content in node.attributes.items() if isinstance(content, tuple)}


RULES = [drop_unit_axis]
