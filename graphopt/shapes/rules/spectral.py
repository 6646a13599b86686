"""Shapes of Fourier transforms. The last axis holds the one or two parts of a number."""

from graphopt.ir import Dim, Node
from graphopt.ir.axes import normalize_axis
from graphopt.ir.dims import divide_truncating
from graphopt.shapes.context import ShapeContext, Sizes, Unknown
from graphopt.shapes.operands import contents, numbers, replaced, shape


def dft(node: Node, context: ShapeContext) -> Sizes:
    """onnx's own inference overlooks a length that is not a constant."""
    signal, inverse, onesided = shape(node), node.get("inverse"), node.get("onesided")
    parts = 1 if inverse and onesided else 2
    try:
        (axis,) = numbers(contents(node, 2)) if node.input(2) else (node.get("axis", -2),)
    except Unknown:
        resized = onesided or node.input(1)
        return *[None if resized else dim for dim in signal[:-1]], parts
    axis = normalize_axis(axis, len(signal))
    length: Dim | None = 2 * (signal[axis] - 1) if inverse and onesided else signal[axis]
    if (given := node.input(1)) is not None:
        length = given.contents[0] if given.contents else None
        context.disagrees_with_onnx |= given.constant is None
    if onesided and not inverse and length is not None:
        length = length // 2 + 1
    return *replaced(signal, axis, length)[:-1], parts


def stft(node: Node, context: ShapeContext) -> Sizes:
    signal = shape(node)
    context.disagrees_with_onnx |= len(signal) != 3
    try:
        (step,) = contents(node, 1)
        (length,) = contents(node, 3) if node.input(3) else shape(node, 2)
    except Unknown:
        return signal[0], None, None, 2
    steps = divide_truncating(signal[1] - length, step)
    return signal[0], None if steps is None else steps + 1, length // 2 + 1 if node.get("onesided") else length, 2
