"""A layer together with the nodes that finish its result: the bias of a MatMul, the rescaling of a MatMulInteger."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.common.constants import is_dense
from graphopt.passes.common.neighbours import operation
from graphopt.rewrite import Ops, known, require


@dataclass(eq=False)
class Projection:
    nodes: list[Node]
    """The layer first."""
    result: Value
    weight_axis: int
    """The axis of the weight along which the output channels lie."""
    vectors: dict[str, Value] = field(default_factory=dict)
    """Constants with a number for each output channel or one for all: `bias`, `zero_point` and `scale`."""
    input_scale: Value | None = None

    @property
    def layer(self) -> Node:
        return self.nodes[0]

    @property
    def weight(self) -> Value:
        return self.layer.operands[1]

    @property
    def width(self) -> int:
        return known(self.weight.constant).shape[self.weight_axis]

    @property
    def fan_in(self) -> int:
        return known(self.weight.constant).size // self.width

    def kind(self) -> Hashable:
        """Projections of one kind differ only in their constants' output channels."""
        layer, shape = self.layer, list(known(self.weight.constant).shape)
        del shape[self.weight_axis]
        quantization = (layer.input(2), self.input_scale, self.weight.dtype) if layer.op == "MatMulInteger" else None
        return operation(layer), layer.graph, layer.inputs[0], tuple(shape), quantization

    def take_vector(self, role: str, value: Value | None) -> None:
        if value is not None:
            require(self._is_vector(value), f"its {role} is not a constant for each channel")
            self.vectors[role] = value

    def follower(self, op: str) -> Node | None:
        """The one user of the result so far, if it is of this operator and leaves the shape as it is."""
        node = self.result.sole_user
        fits = node is not None and node.op == op and node.graph is self.layer.graph
        return node if node is not None and fits and node.output.shape == self.result.shape else None

    def extend(self, node: Node) -> None:
        self.nodes.append(node)
        self.result = node.output

    def take_added_bias(self) -> None:
        if (add := self.follower("Add")) is not None and self._is_vector(bias := _other(add, self.result)):
            self.vectors["bias"] = bias
            self.extend(add)

    def _is_vector(self, value: Value) -> bool:
        if not is_dense(value) or value.quantization:
            return False
        shape = known(value.constant).shape
        return all(size == 1 for size in shape[:-1]) and shape[-1:] in ((), (1,), (self.width,))


def projection_of(node: Node) -> Projection:
    """Read a MatMul, a Gemm, a Conv or a MatMulInteger whose weight is constant."""
    weight = node.operands[1]
    require(is_dense(weight) and not weight.quantization and known(weight.constant).size, "the weight is not constant")
    require(weight.rank == (3 if node.op == "Conv" else 2) and node.output.rank, "the weight has another rank")
    require(node.get("group", 1) == 1, "it has groups")
    projection = Projection([node], node.output, 0 if node.op == "Conv" or node.get("transB") else 1)
    if node.op in ("Conv", "Gemm"):
        projection.take_vector("bias", node.input(2))
        return projection
    if node.op == "MatMulInteger":
        projection.take_vector("zero_point", node.input(3))
        _take_rescaling(projection)
    projection.take_added_bias()
    return projection


def _take_rescaling(projection: Projection) -> None:
    """Dynamic quantization ends in `Cast(product) * (input_scale * weight_scale)`."""
    cast = known(projection.follower("Cast"), "the Cast of the product")
    projection.extend(cast)
    rescaling = known(projection.follower("Mul"), "the rescaling of the product")
    scales = known(_other(rescaling, cast.output).producer, "the product of the scales")
    require(scales.op == "Mul" and scales.output.sole_user is rescaling, "the scale is not a product of its own")
    input_scale, weight_scale = scales.operands if is_dense(scales.operands[1]) else scales.operands[::-1]
    require(input_scale.shape in ((), (1,)), "the input has several scales")
    projection.take_vector("scale", weight_scale)
    projection.input_scale = input_scale
    projection.nodes.append(scales)
    projection.extend(rescaling)


def _other(node: Node, operand: Value) -> Value:
    return node.operands[node.operands[0] is operand]


def joined_constants(parts: Sequence[Projection]) -> dict[str, Value]:
    """The weight and the vectors of one projection that does the work of all."""
    weight = np.concatenate([known(part.weight.array) for part in parts], parts[0].weight_axis)
    constants = {"weight": Value.of(weight, name=parts[0].weight.name and f"{parts[0].weight.name}_merged")}
    for role in dict.fromkeys(role for part in parts for role in part.vectors):
        dtype = next(part.vectors[role].dtype for part in parts if role in part.vectors).numpy
        absent = np.array(-0.0).astype(dtype)  # adding it changes nothing, not even the sign of a zero
        arrays = [known(part.vectors[role].array).ravel() if role in part.vectors else absent for part in parts]
        if role != "bias" and all(array.size == 1 and array == arrays[0] for array in arrays):
            constants[role] = Value.of(arrays[0].reshape(()))
        else:
            pieces = [np.broadcast_to(array, part.width) for array, part in zip(arrays, parts, strict=True)]
            constants[role] = Value.of(np.concatenate(pieces))
    return constants


def rebuilt(op: Ops, model: Projection, constants: dict[str, Value]) -> Value:
    """A projection like `model`, with other constants."""
    layer, weight, bias = model.layer, constants["weight"], constants.get("bias")
    if layer.op in ("Conv", "Gemm"):
        return op.like(layer, layer.inputs[0], weight, bias)
    result = op.like(layer, layer.inputs[0], weight, layer.input(2), constants.get("zero_point"))
    if model.input_scale is not None:
        result = op.Mul(op.like(model.nodes[1], result), op.Mul(model.input_scale, constants["scale"]))
    return result if bias is None else op.Add(result, bias)
