"""The layers that can be quantized, and one view of all their weights: a matrix of [group, input, output]."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from graphopt.ir import Array, DType, Model, Node, Tensor, Value
from graphopt.ops import Trait
from graphopt.rewrite import Sensitivity
from graphopt.runtime import sliding_windows

OPERATORS = frozenset(["Conv", "ConvTranspose", "Gather", "Gemm", "GRU", "LSTM", "MatMul", "RNN"])

_FEWEST_INPUTS = 4
"""With fewer weights to each output, the scales would take as much room as the weights."""


class Kind(enum.Enum):
    PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    LOOKUP = enum.auto()
    OTHER = enum.auto()
    """ONNX has no integer form of it, so only its weight is quantized."""


_KINDS = {"MatMul": Kind.PRODUCT, "Conv": Kind.CONVOLUTION, "Gather": Kind.LOOKUP}


@dataclass(frozen=True)
class Layer:
    """One use of a weight."""

    node: Node
    slot: int

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.node.op, Kind.OTHER)

    @property
    def input(self) -> Value:
        return self.node.operands[1 if self.kind is Kind.LOOKUP else 0]

    @property
    def output(self) -> Value:
        return self.node.outputs[0]

    @property
    def channel_axis(self) -> int:
        """Of the input and the output, counted from the end."""
        return 1 - (self.node.operands[1].rank or 0) if self.node.op.startswith("Conv") else -1

    @property
    def bias(self) -> tuple[Node, int] | None:
        """Who reads a constant with an entry for each output channel, and in which slot."""
        if self.kind is Kind.CONVOLUTION:
            return (self.node, 2) if self.node.input(2) else None
        add = self.output.sole_user
        if self.kind is not Kind.PRODUCT or add is None or add.op != "Add":
            return None
        slot = 1 - add.inputs.index(self.output)
        tensor, channels = add.operands[slot].constant, (self.node.operands[1].shape or ())[-1:]
        return (add, slot) if tensor and tensor.shape[-1:] == channels == (tensor.size,) else None

    def rows(self, x: Array) -> Array:
        """The input as [group, row, input], so that the layer is a product of it with the weight's matrix."""
        if self.kind is Kind.PRODUCT:
            return x.reshape(1, -1, x.shape[-1])
        get, kernel = self.node.get, (self.node.operands[1].static_shape or ())[2:]
        windows = sliding_windows(x.shape[2:], kernel, get("strides"), get("dilations"), get("pads"), get("auto_pad"))
        padded = windows.pad(np, x).swapaxes(0, 1)
        taps = np.stack([padded[tap] for tap in windows.taps], axis=1)
        return taps.reshape(get("group"), -1, math.prod(taps.shape[2:])).swapaxes(1, 2)


@dataclass(eq=False)
class Weight:
    """A constant, and the layers that read it with their output channels along the same axis. It is stored once."""

    value: Value
    axis: int
    layers: list[Layer] = field(default_factory=list)

    @property
    def tensor(self) -> Tensor:
        assert self.value.constant is not None
        return self.value.constant

    @property
    def kinds(self) -> set[Kind]:
        return {layer.kind for layer in self.layers}

    @property
    def name(self) -> str:
        layer = self.layers[-1]
        name = layer.node.name or self.value.name or layer.output.name or layer.node.op
        return f"{name} (recurrence)" if layer.slot == 2 else name

    @property
    def is_private(self) -> bool:
        """Whether one layer has it to itself, and so may change it."""
        operand = self.layers[0].node.inputs[self.layers[0].slot]
        return len(self.layers) == 1 and len(self.value.users) == 1 and len(operand.users if operand else ()) == 1

    @property
    def depth(self) -> int:
        """How many weights go into each output."""
        return self.tensor.size // math.prod(self.channel_shape)

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """The shape of an array with an entry for each output channel that broadcasts against the weight."""
        return tuple(size if axis == self.axis else 1 for axis, size in enumerate(self.tensor.shape))

    def matrix(self) -> Array:
        groups = self.layers[0].node.get("group") if self.kinds == {Kind.CONVOLUTION} else 1
        return np.moveaxis(self.tensor.numpy(), self.axis, 0).reshape(groups, -1, self.depth).swapaxes(1, 2)

    def from_matrix(self, matrix: Array) -> Array:
        """The inverse of `matrix`."""
        shape = list(self.tensor.shape)
        return np.moveaxis(matrix.swapaxes(1, 2).reshape(shape.pop(self.axis), *shape), 0, self.axis)


def find_weights(model: Model, is_excluded: Callable[[Node], bool]) -> list[Weight]:
    """In the order of the graph. Shapes must be inferred, and `isolate_layers` must have run."""
    sensitive = Sensitivity(model)
    found: dict[tuple[Value, int], Weight] = {}
    for node in model.graph.walk():
        if node.op in OPERATORS and not is_excluded(node) and (node.op != "Gather" or node.output not in sensitive):
            for slot, value, axis in weights_of(node):
                if value.dtype is DType.FLOAT:
                    found.setdefault((value, axis), Weight(value, axis)).layers.append(Layer(node, slot))
    return [weight for weight in found.values() if _is_worthwhile(weight)]


def weights_of(node: Node) -> Iterator[tuple[int, Value, int]]:
    """The slot, the constant, and its axis of output channels."""
    if node.op == "Gather":
        if _is_constant(table := node.operands[0]) and table.rank == 2 and node.get("axis") in (0, -2):
            yield from [(0, table, 0)] if node.operands[1].rank is not None and _is_embedding(node) else ()
        return
    for slot in (1, 2) if node.op in ("GRU", "LSTM", "RNN") else (1,):
        value, axis = node.operands[slot], 0 if node.op == "Conv" else 1
        if node.op in ("MatMul", "Gemm"):
            if (source := value.producer) and source.op == "Transpose" and source.get("perm") != (0, 1):
                value, axis = source.operands[0], 0
            if value.rank != 2:
                return
        bias = node.input(2) if node.op == "Conv" else None
        if _is_constant(value) and node.operands[0].constant is None and (bias is None or _is_constant(bias)):
            yield slot, value, axis


def _is_constant(value: Value) -> bool:
    return type(value.constant) is Tensor and value.constant.size > 0


def _is_embedding(gather: Node) -> bool:
    """A table of sines or cosines is not one: its rows multiply other values, and the first is all 0 or all 1."""
    pending = [gather.output]
    while pending:
        for user in pending.pop().users:
            if user.op_type == "RotaryEmbedding" or (
                user.op == "Mul" and all(v.constant is None for v in user.operands)
            ):
                table = gather.operands[0].array
                return table is not None and bool(max(table.max(), -table.min()) > 1 or np.ptp(table[0]) > 0)
            if Trait.COPYING in user.traits or Trait.MOVING in user.traits:
                pending += user.outputs
    return True


def _is_worthwhile(weight: Weight) -> bool:
    if weight.depth < _FEWEST_INPUTS:
        return False
    if weight.kinds <= {Kind.LOOKUP, Kind.OTHER}:
        # Only size is at stake, and nothing is saved if the floats stay for another reader.
        if not {layer.node for layer in weight.layers}.issuperset(weight.value.users):
            return False
        if weight.kinds == {Kind.LOOKUP} and weight.tensor.shape[0] < _FEWEST_INPUTS:
            return False
    return all(np.isfinite(np.frombuffer(chunk, np.float32)).all() for chunk in weight.tensor.chunks())
