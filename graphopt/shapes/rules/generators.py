"""Operators that make a tensor from sizes, or sizes from a tensor."""

import math

import numpy as np

from graphopt.ir import Dim, Node, Shape, TensorType, Type
from graphopt.ir.dims import maximum, product
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes, Unknown
from graphopt.shapes.operands import contents, floats, known_shape, numbers, shape, sizes


def constant(node: Node, context: ShapeContext) -> list[Type]:
    tensor = node.output.constant
    if tensor is None:
        raise Unknown
    return [TensorType(tensor.dtype, tensor.shape)]


def constant_contents(node: Node) -> Sizes | None:
    tensor = node.output.constant
    return None if tensor is None else tuple(map(int, tensor.numpy().ravel().tolist()))


def measured(node: Node) -> Shape:
    return shape(node)[node.attributes.get("start") : node.attributes.get("end")]


def shape_of_shape(node: Node, context: ShapeContext) -> Sizes:
    return (None if known_shape(node, 0) is None else len(measured(node) or ()),)


def scalar(node: Node, context: ShapeContext) -> Sizes:
    return ()


def size_contents(node: Node) -> Sizes:
    return (product(shape(node)),)


def constant_of_shape(node: Node, context: ShapeContext) -> Sizes:
    if min(node.operands[0].ints or (0,)) < 0:
        raise Contradiction
    return sizes(node, 0)


def filled_contents(node: Node) -> Sizes:
    return (int(node.attributes["value"].numpy().item()),) * math.prod(numbers(node.output.shape or ()))


def random(node: Node, context: ShapeContext) -> Sizes:
    return tuple(node.attributes["shape"])


def window(node: Node, context: ShapeContext) -> Sizes:
    return node.operands[0].contents or (None,)


def range_(node: Node, context: ShapeContext) -> Sizes:
    try:
        return (_float_count(node) if node.operands[0].dtype.is_float else _integer_count(node),)
    except Unknown:
        return (None,)


def _integer_count(node: Node) -> Dim:
    (start,), (limit,), (step,) = contents(node, 0), contents(node, 1), numbers(contents(node, 2))
    span = limit - start if step > 0 else start - limit
    return (maximum(span, 0) + (abs(step) - 1)) // abs(step)


def _float_count(node: Node) -> int:
    """The count, where it does not depend on the precision in which a runtime divides."""
    (start,), (limit,), (step,) = (floats(node, slot) for slot in range(3))
    narrow = node.operands[0].dtype.numpy.type
    with np.errstate(all="ignore"):
        span = narrow(limit) - narrow(start)
        counts = {math.ceil(x) for x in ((limit - start) / step, float(span) / step, float(span / narrow(step)))}
    if len(counts) > 1:
        raise Unknown
    return max(counts.pop(), 0)


def range_contents(node: Node) -> Sizes:
    (start,), (step,), (count,) = contents(node, 0), contents(node, 2), numbers(node.output.shape or ())
    return [start + step * index for index in range(count)]
