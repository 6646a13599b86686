"""Values that a body reads from outside."""

from graphopt.ir import Node
from graphopt.rewrite import Rewriter, node_rule, require

_LAYOUT = ("Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@node_rule(*_LAYOUT)
def dequantize_last_before_capture(node: Node, rewriter: Rewriter) -> None:
    """Rearrange before dequantizing where a body reads the result. onnxruntime aborts on the other order."""
    # Its optimizer (1.32) puts a pair of QuantizeLinear and DequantizeLinear after such nodes, and overlooks bodies.
    graph = node.graph
    for user in node.output.users:
        if user.graph is not graph:
            break
    else:
        return
    steps = [node]
    while (source := steps[-1].operands[0].producer) is not None and source.op in _LAYOUT:
        steps.append(source)
    if source is None or source.op != "DequantizeLinear":
        return
    codes, *parameters = source.inputs
    require(codes is not None and codes.dtype.is_integer and codes.dtype.bits >= 8, "runtimes cannot move its type")
    require(all(value is None or value.shape == () for value in parameters), "it is not quantized per tensor")
    op = rewriter.builder(node)
    for step in reversed(steps):
        codes = op.like(step, codes, *step.inputs[1:])
    result = op.like(source, codes, *parameters)
    rewriter.replace(node, {node.output: result}, op, matched=[*steps, source], grows=True)


RULES = [dequantize_last_before_capture]
