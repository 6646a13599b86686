"""Values that shapes settle."""

import numpy as np

from graphopt.ir import Node, Tensor, Value, traits
from graphopt.passes.folding.evaluation import static_shape
from graphopt.passes.initializers.constants import replace_by_constant
from graphopt.rewrite import Rewriter, node_rule
from graphopt.shapes.context import CONTENTS_RULES


@node_rule(*CONTENTS_RULES.keys() - {"Constant"}, "If")
def fold_known_contents(node: Node, rewriter: Rewriter) -> None:
    """Replace sizes, and conditions on sizes, by constants where they are the same in every run."""
    settled = [(value, tensor) for value in node.outputs if value.users and (tensor := _tensor(value))]
    if settled:
        rewriter.begin(node)
        for value, tensor in settled:
            replace_by_constant(value, tensor)


def _tensor(value: Value) -> Tensor | None:
    numbers = value.ints
    if numbers is None or (shape := static_shape(value)) is None:
        return None
    return Tensor(np.array(numbers, value.dtype.numpy).reshape(shape))


@node_rule(*traits.BROADCASTING, "Cast", "Concat", "Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Clip", "Abs")
def bypass_equal_contents(node: Node, rewriter: Rewriter) -> None:
    """Bypass arithmetic on sizes that gives back one of its operands, such as `Max(n, 0)`."""
    result = node.output
    if result.contents is not None:
        for operand in node.operands:
            if operand.contents == result.contents and operand.type == result.type:
                rewriter.replace(node, {result: operand})
                return


RULES = [fold_known_contents, bypass_equal_contents]
