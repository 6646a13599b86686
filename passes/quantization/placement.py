"""QDQ placement: which activations the static scheme quantizes. Runtimes differ in what they need."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphopt.ir import Graph, Node, Value
from graphopt.manager import IntegerForms
from graphopt.passes.quantization.layers import Kind, Layer


@dataclass
class Point:
    """A value that goes through QuantizeLinear and DequantizeLinear."""

    axis: int
    readers: list[Node] | None = field(default_factory=list)
    """The nodes that read it quantized. None for all of them."""
    like: Value | None = None
    """The value whose interval it takes, since its elements are that value's."""


def place_points(graph: Graph, layers: Iterable[Layer], forms: IntegerForms) -> dict[Value, Point]:
    """The input of each layer is quantized, and as little else as lets convolutions run on integers.

    A product may give floats, so the residuals, normalizations and attention of a transformer stay float.
    """
    points: dict[Value, Point] = {}
    convolutions: dict[Node, Layer] = {}
    for layer in layers:
        if layer.kind in (Kind.PRODUCT, Kind.CONVOLUTION):
            _add_reader(points.setdefault(layer.input, Point(layer.channel_axis)), layer.node)
        if layer.kind is Kind.CONVOLUTION:
            convolutions[layer.node] = layer
    for node in graph.walk() if convolutions else ():
        if forms.convolution_outputs:
            _keep_integer(node, convolutions, points)
        elif node.op == "Add":  # the shortcut of a residual block, which then fuses into the convolution
            for shortcut, branch in (node.operands, node.operands[::-1]):
                if shortcut in points and branch.producer in convolutions:
                    _add_reader(points[shortcut], node)
    return points


def _add_reader(point: Point, node: Node) -> None:
    if point.readers is not None:
        point.readers.append(node)


def _keep_integer(node: Node, convolutions: dict[Node, Layer], points: dict[Value, Point]) -> None:
    """A convolution gives integers, and so do the pools and sums between convolutions."""

    def is_integer(value: Value) -> bool:
        return value in points and points[value].readers is None

    if node in convolutions:
        points[_activated(node.output)] = Point(convolutions[node].channel_axis, None)
    elif node.op == "MaxPool" and len(node.outputs) == 1 and is_integer(source := node.operands[0]):
        points[node.output] = Point(points[source].axis, None, points[source].like or source)
    elif node.op == "Add" and all(map(is_integer, node.operands)) and _activated(node.output) in points:
        points[_activated(node.output)].readers = None


def _activated(value: Value) -> Value:
    """A Relu costs nothing: an interval that starts at 0 does its work."""
    user = value.sole_user
    if user is None or user.graph is not value.graph:
        return value
    if user.op == "Clip" and all(bound.constant for bound in user.operands[1:]):
        low = user.input(1)
        return user.output if low is not None and low.array == 0 else value
    return user.output if user.op == "Relu" else value
