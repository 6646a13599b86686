"""Channel equalization: rescales a value's channels without changing what the model computes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphopt.ir import Array, Node, Tensor, Value
from graphopt.passes.common.axes import POOLS
from graphopt.passes.quantization.emit import Emitter, set_operand
from graphopt.passes.quantization.layers import Kind, Weight

_POINTWISE = frozenset(["Identity", "LeakyRelu", "Relu"])


@dataclass(eq=False)
class ScalingGroup:
    """Values whose channels can all be divided by the same factors, which their readers' weights then take.

    If `sources` is empty, there is one value, and a Mul has to be added for it.
    """

    axis: int
    values: dict[Value, None] = field(default_factory=dict)
    readers: list[Weight] = field(default_factory=list)
    sources: list[Weight | tuple[Node, int]] = field(default_factory=list)
    """What is divided: a layer's output channels, or the constant in a node's slot."""

    def apply(self, factors: Array) -> None:
        shaped = factors.astype(np.float32).reshape(-1, *[1] * (-1 - self.axis))
        if not self.sources:
            (value,) = self.values
            divided = Emitter(value.graph or self.readers[0].layers[0].node.graph)("Mul", value, 1 / shaped)
            divided.type = value.type
            for weight in self.readers:
                set_operand(weight.layers[0].node, 0, divided)
        for source in self.sources:
            if isinstance(source, Weight):
                _set_matrix(source, source.matrix() / shaped.reshape(len(source.matrix()), 1, -1))
            else:
                node, slot = source
                divisor = shaped.ravel() if node.op == "Conv" else shaped
                set_operand(node, slot, Value.of(np.asarray(node.operands[slot].array) / divisor))
        for weight in self.readers:
            matrix = weight.matrix()
            taps = matrix.shape[0] * matrix.shape[1] // shaped.size
            _set_matrix(weight, matrix * np.repeat(shaped, taps).reshape(len(matrix), -1, 1))


def _set_matrix(weight: Weight, matrix: Array) -> None:
    assert weight.value.graph is not None
    weight.value.graph.set_initializer(weight.value, Tensor(weight.from_matrix(matrix)))


def find_groups(weights: Mapping[Node, Weight]) -> list[ScalingGroup]:
    """A group for each input of these layers, each of which must have its weight to itself."""
    groups: list[ScalingGroup] = []
    grouped: set[Value] = set()
    for weight in weights.values():
        layer = weight.layers[0]
        if layer.input not in grouped:
            group = _Search(weights, layer.channel_axis).run(layer.input)
            if group is None or not grouped.isdisjoint(group.values):
                readers = [weights[user] for user in layer.input.users if user in weights]
                readers = [other for other in readers if other.layers[0].channel_axis == layer.channel_axis]
                group = ScalingGroup(layer.channel_axis, {layer.input: None}, readers)
            groups.append(group)
            grouped.update(group.values)
    return groups


class _Search:
    """Spreads from a value through all that commutes with scaling. It must end at constants, on every side."""

    def __init__(self, weights: Mapping[Node, Weight], axis: int) -> None:
        self.weights, self.group = weights, ScalingGroup(axis)
        self.pending: list[Value] = []
        self.crossed: set[Node] = set()
        self.factors: dict[Node, Value] = {}
        """For each Mul, the one operand that is scaled."""

    def run(self, start: Value) -> ScalingGroup | None:
        self._include(start)
        while self.pending:
            value = self.pending.pop()
            if value.producer is None or not self._produces(value.producer):
                return None
            if not all(self._reads(user, value) for user in value.users):
                return None
        channels = {(value.shape or ())[self.group.axis :][:1] for value in self.group.values}
        return self.group if len(channels) == 1 and channels != {()} and self.group.sources else None

    def _include(self, value: Value) -> None:
        if value not in self.group.values:
            self.group.values[value] = None
            self.pending.append(value)

    def _layer(self, node: Node) -> Weight | None:
        weight = self.weights.get(node)
        return weight if weight and weight.layers[0].channel_axis == self.group.axis else None

    def _reads(self, node: Node, value: Value) -> bool:
        if weight := self._layer(node):
            self.group.readers.append(weight)
            return True
        return node.op == "Shape" or self.factors.get(node) is value or self._crosses(node)

    def _produces(self, node: Node) -> bool:
        constants = [(node, slot) for slot, value in enumerate(node.inputs) if value and value.array is not None]
        if weight := self._layer(node):
            self.group.sources += [weight, *(constants[1:] if weight.kinds == {Kind.CONVOLUTION} else ())]
            return True
        if node.op in ("LayerNormalization", "RMSNormalization"):
            self.group.sources += constants
            is_last_axis = node.get("axis") in (-1, (node.output.rank or 0) - 1) and self.group.axis == -1
            return is_last_axis and len(node.outputs) == 1 and len(constants) == len(node.operands) - 1
        if node.op == "Mul":
            return self._takes_factor(node, constants)
        return self._crosses(node)

    def _takes_factor(self, mul: Node, constants: list[tuple[Node, int]]) -> bool:
        """One operand is enough. A single number is left alone, as runtimes know an activation by it."""
        if constants:
            self.group.sources.append(constants[0])
            tensor = mul.operands[constants[0][1]].constant
            return tensor is not None and tensor.size > 1
        for value in mul.operands:
            node = value.producer
            if node and node.op == "Add" and node.operands[1].constant:
                node = node.operands[0].producer
            if node and self._layer(node) and value.sole_user is mul and mul.operands[0] is not mul.operands[1]:
                self.factors[mul] = value
                self._include(value)
                return True
        return False

    def _crosses(self, node: Node) -> bool:
        if node in self.crossed:
            return True
        is_spatial = node.op in POOLS and self.group.axis == 1 - (node.operands[0].rank or 0)
        if len(node.outputs) != 1 or not (node.op in _POINTWISE or node.op == "Add" or is_spatial):
            return False
        self.crossed.add(node)
        self._include(node.output)
        for slot, value in enumerate(node.operands):
            if value.array is None:
                self._include(value)
            else:
                self.group.sources.append((node, slot))
        return True
