"""How much arithmetic one node does.

Multiply-adds are exact, and are those of products: convolutions, matrix products, attention and recurrent layers.
The rest is an estimate: an operation for each element, and a few for a normalization.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import TypeAlias

from graphopt.builder.skip import NotKnown, Skip
from graphopt.ir import Node, Value
from graphopt.ir.traits import Trait
from graphopt.shapes import expand

Cost: TypeAlias = tuple[int, int]
"""Multiply-adds, and other operations."""


class Uncountable(Exception):
    """The message is the reason."""


def cost_of(node: Node) -> Cost:
    """By its definition's rule, else by its traits, else by its expansion. Raises Uncountable."""
    definition = node.definition
    if definition is None:
        raise Uncountable("the operator is not a known one")
    rule = definition.cost or implied_cost(definition.traits) or (definition.expansion and _of_expansion)
    if not rule:
        raise Uncountable("there is no formula for the operator")
    try:
        return rule(node)
    except NotKnown:
        raise Uncountable("a shape is not known before the run") from None
    except Skip as reason:
        raise Uncountable(str(reason)) from None
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise Uncountable("the node is ill-formed") from None


def implied_cost(traits: Collection[Trait]) -> Callable[[Node], Cost] | None:
    if Trait.COPYING in traits or Trait.MEASURING in traits:
        return free
    if Trait.ELEMENTWISE in traits or Trait.BROADCASTING in traits:
        return per_element(1)
    return per_input_element if Trait.REDUCTION in traits else None


def _of_expansion(node: Node) -> Cost:
    """What depends on constants alone is not counted, since a runtime does it once."""
    graph = expand(node).graph
    computed, costs = set(graph.inputs), []
    for inner in graph:
        if not computed.isdisjoint(inner.operands):
            computed.update(inner.outputs)
            costs.append(cost_of(inner))
    return sum(cost[0] for cost in costs), sum(cost[1] for cost in costs)


def _shape(value: Value | None) -> tuple[int, ...]:
    if value is None or (shape := value.static_shape) is None:
        raise NotKnown
    return shape


def _elements(value: Value | None) -> int:
    return math.prod(_shape(value))


def free(node: Node) -> Cost:
    return 0, 0


def per_element(operations: int) -> Callable[[Node], Cost]:
    return lambda node: (0, operations * _elements(node.output))


def per_input_element(node: Node) -> Cost:
    return 0, _elements(node.input(0))


def pool(node: Node) -> Cost:
    return 0, _elements(node.output) * int(math.prod(node.get("kernel_shape")))


def variadic(node: Node) -> Cost:
    return 0, _elements(node.output) * (len(node.inputs) - 1)


def fourier(node: Node) -> Cost:
    length = _shape(node.output)[-2 if node.op == "STFT" or node.opset >= 20 else node.get("axis")]
    return 0, 5 * _elements(node.output) * length.bit_length() // 2


def product(multiply_adds: Callable[[Node], int], *, bias: int | None = None) -> Callable[[Node], Cost]:
    """`bias` is the slot of an optional input that is added to the result."""
    return lambda node: (multiply_adds(node), _elements(node.output) if bias and node.input(bias) else 0)


def convolution(node: Node) -> int:
    weight = node.input(3 if node.op == "QLinearConv" else 1)
    return _elements(node.output) * math.prod(_shape(weight)[1:])


def transposed_convolution(node: Node) -> int:
    return _elements(node.input(0)) * math.prod(_shape(node.input(1))[1:])


def matrix_product(node: Node) -> int:
    return _elements(node.output) * _shape(node.input(0))[0 if node.get("transA") else -1]


def recurrent(node: Node) -> int:
    """Each step of each sequence multiplies by both weights whole, which hold every gate and direction."""
    return math.prod(_shape(node.input(0))[:2]) * (_elements(node.input(1)) + _elements(node.input(2)))


def attention(node: Node) -> int:
    query, key = _shape(node.input(0)), _shape(node.input(1))
    past = 0 if node.input(4) is None else _shape(node.input(4))[-2]
    return (math.prod(query) + _elements(node.output)) * (key[-2] + past)


def einsum(node: Node) -> int:
    """Contracted from left to right, with each index summed as soon as nothing later needs it."""
    left, arrow, right = node.get("equation").replace(" ", "").partition("->")
    sizes: dict[object, int] = {}
    operands: list[set[object]] = []
    for term, value in zip(left.split(","), node.inputs, strict=True):
        shape = _shape(value)
        head, _, tail = term.partition("...")
        indices = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
        for index, size in zip(indices, shape, strict=True):
            sizes[index] = sizes.get(index, 1) if size == 1 else size
        operands.append(set(indices))
    kept = {i for i in sizes if isinstance(i, int) or (str(i) in right if arrow else left.count(str(i)) == 1)}
    total, current = 0, operands[0]
    for position, operand in enumerate(operands[1:], 2):
        current = current | operand
        total += math.prod(sizes[index] for index in current)
        current &= kept.union(*operands[position:])
    return total


def linear_model(node: Node) -> int:
    return math.prod(_shape(node.input(0))[:-1]) * len(node.get("coefficients"))
