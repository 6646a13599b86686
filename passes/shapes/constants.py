"""Folds values that shape inference determines."""

import numpy as np

from graphopt.ir import Dim, Graph, Node, Shape, Tensor, Value
from graphopt.ops import Trait, standard_operators
from graphopt.passes.initializers.constants import replace_by_constant
from graphopt.rewrite import Rewriter, known, node_rule, require


@node_rule(*(op for op, definition in standard_operators().items() if definition.contents and op != "Constant"), "If")
def fold_known_contents(node: Node, rewriter: Rewriter) -> None:
    """Replace sizes, and conditions on sizes, by constants where they are the same in every run."""
    outputs = node.outputs
    if len(outputs) == 1 and outputs[0].ints is None:
        return
    settled = [(value, tensor) for value in outputs if value.users and (tensor := _tensor(value))]
    if settled:
        rewriter.begin(node)
        for value, tensor in settled:
            replace_by_constant(value, tensor)


def _tensor(value: Value) -> Tensor | None:
    numbers = value.ints
    if numbers is None or (shape := value.static_shape) is None:
        return None
    return Tensor(np.array(numbers, value.dtype.numpy).reshape(shape))


@node_rule(Trait.BROADCASTING, "Cast", "Concat", "Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Clip", "Abs")
def bypass_equal_contents(node: Node, rewriter: Rewriter) -> None:
    """Remove arithmetic on sizes that gives back one of its operands, such as `Max(n, 0)`."""
    result = node.output
    if (contents := result.contents) is not None:
        for operand in node.operands:
            if operand.contents == contents and operand.type == result.type:
                rewriter.replace(node, {result: operand})
                return


class _FirstInputs:
    """For each size, the first input of the model that has it."""

    def __init__(self) -> None:
        self._table: dict[Dim, Value] | None = None

    def find(self, graph: Graph, sizes: Shape) -> Value | None:
        if self._table is None:
            self._table = {size: value for value in reversed(graph.inputs) for size in value.shape or ()}
        return next((self._table.get(size) for size in sizes if not isinstance(size, int)), None)


@node_rule("Shape")
def measure_first_input(node: Node, rewriter: Rewriter) -> None:
    """Read sizes from the first input that has them, so that later rounds need not prove again that they agree."""
    sizes = known(node.output.contents, "the shape")
    source = known(rewriter.state(_FirstInputs).find(rewriter.graph, sizes), "an input of that size")
    require(source is not node.operands[0] and rewriter.graph is node.graph, "it measures that input, or is in a body")
    shape = known(source.shape)
    start = known(next((at for at in range(len(shape)) if shape[at : at + len(sizes)] == sizes), None), "such a run")
    op = rewriter.builder(node)
    bounds = {} if shape == sizes else {"start": start, "end": start + len(sizes)}
    rewriter.replace(node, {node.output: op.node("Shape", source, **bounds).output}, op)


RULES = [fold_known_contents, measure_first_input, bypass_equal_contents]
