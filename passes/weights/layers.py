"""A common description of the nodes that compute `weight * x + bias`, and how they absorb an `Affine`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.passes.common.constants import is_dense
from graphopt.passes.weights.affine import FLOATS, Affine, is_inference
from graphopt.passes.weights.edits import Edit, may_rewrite, rounded, scaled, shifted
from graphopt.rewrite import Skip, known, require

NORMALIZATIONS = frozenset(
    {"BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}
)
LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", *NORMALIZATIONS})

_SMALLEST_FACTOR = 2.0**-64
"""Of the largest. Trained models do have single channels with far smaller ones."""
_LARGEST_FACTOR = 2.0**40
_LARGEST_INPUT_SHIFT = 256
"""`W(x + s)` becomes `Wx + Ws`, two terms that cancel where the shift centres its input."""


class LinearLayer(NamedTuple):
    """The weight is seen as [groups, outputs, inputs, taps], or with the middle two swapped. Axes are negative."""

    node: Node
    grouped: tuple[int, int, int, int]
    outputs_first: bool
    output_axis: int
    input_axis: int | None = None
    weight_slot: int = 1
    bias_slot: int | None = 2

    @property
    def weight(self) -> Value:
        return known(self.node.input(self.weight_slot))

    @property
    def bias(self) -> Value | None:
        return None if self.bias_slot is None else self.node.input(self.bias_slot)

    @property
    def outputs(self) -> int:
        return self.grouped[0] * self.grouped[1 if self.outputs_first else 2]

    @property
    def inputs(self) -> int:
        return self.grouped[0] * self.grouped[2 if self.outputs_first else 1]

    def absorb_after(self, affine: Affine) -> list[Edit]:
        """The edits that apply a map to the result."""
        require(affine.lies_along(self.output_axis, self.outputs), "the constants do not lie along the channels")
        if affine.scale is None:
            return self._edit_bias(None, affine.shift)
        if self._prefers_alpha(affine):
            return [self._scale_attributes(affine, "alpha", "beta")]
        return [self._scale_weight(affine.scale, by_output=True), *self._edit_bias(affine.scale, affine.shift)]

    def absorb_before(self, affine: Affine) -> list[Edit]:
        """The edits that apply a map to the data input."""
        require(self.input_axis is not None, "it is not linear")
        require(affine.lies_along(self.input_axis, self.inputs), "the constants do not lie along the channels")
        if self._prefers_alpha(affine):
            return [self._scale_attributes(affine, "alpha")]
        edits = [] if affine.scale is None else [self._scale_weight(affine.scale, by_output=False)]
        if (shift := affine.shift) is not None:
            require(self.node.op != "ConvTranspose" and not is_padded(self.node), "the border would be shifted too")
            require(self.bias_slot is not None and is_dense(self.weight), "it has no bias or no constant weight")
            self._require_constant_bias()
            edits.append(self._bias_edit(lambda: self._new_bias(None, self.response(shift))))
        return edits

    def response(self, shift: Array) -> Array:
        """What a shift of the input adds to each output channel."""
        small = self.weight.dtype.bits >= 32 and np.abs(shift).max() <= _LARGEST_INPUT_SHIFT
        require(small, "the shift would cancel with the product")
        weight = known(self.weight.array).reshape(self.grouped)
        by_input = np.broadcast_to(shift, self.inputs).reshape(self.grouped[0], -1)
        response: Array = np.einsum("goit,gi->go" if self.outputs_first else "giot,gi->go", weight, by_input)
        return response.ravel() * float(self.node.get("alpha", 1.0))

    def _prefers_alpha(self, affine: Affine) -> bool:
        is_number = affine.axis is None and affine.shift is None
        editable = may_rewrite(self.weight) and (self.bias is None or is_dense(self.bias))
        return self.node.op == "Gemm" and is_number and not editable

    def _scale_attributes(self, affine: Affine, *names: str) -> Edit:
        require(affine.is_moderate and self.weight.dtype.bits == 32, "alpha cannot hold the factor")
        factor = float(known(affine.scale)[0])
        return Edit(self.node, None, attributes={name: self.node.get(name) * factor for name in names})

    def _scale_weight(self, scale: Array, *, by_output: bool) -> Edit:
        weight = self.weight
        require(may_rewrite(weight), "the weight is shared or not constant")
        require(np.abs(scale).max() <= _LARGEST_FACTOR, "terms that cancel in the sum could overflow first")
        require(not 0 < np.abs(scale).max() < _SMALLEST_FACTOR, "small weights would underflow in every channel")
        shape = [self.grouped[0], 1, 1, 1]
        shape[1 if by_output == self.outputs_first else 2] = -1
        factors = scale.reshape(shape if len(scale) > 1 else [1, 1, 1, 1])
        summed = (2 if self.outputs_first else 1, 3) if self.node.op != "Gather" else ()

        def compute() -> Array:
            data = known(weight.array)
            return scaled(data.reshape(self.grouped), factors, summed).reshape(data.shape)

        return Edit(self.node, self.weight_slot, compute)

    def _edit_bias(self, scale: Array | None, shift: Array | None) -> list[Edit]:
        if self.bias is None and shift is None:
            return []
        require(self.bias_slot is not None, "it has no bias")
        self._require_constant_bias()
        return [self._bias_edit(lambda: self._new_bias(scale, shift))]

    def _require_constant_bias(self) -> None:
        bias = self.bias
        require(bias is None or (is_dense(bias) and not bias.quantization), "the bias is not constant")
        if bias is not None:
            shape = known(bias.shape)
            by_channel = shape == (self.outputs,) or (
                self.node.op == "Gemm" and (math.prod(known(bias.constant).shape) == 1 or shape[-1] == self.outputs)
            )
            require(by_channel, "the bias does not lie along the channels")

    def _bias_edit(self, compute: Callable[[], Array]) -> Edit:
        return Edit(self.node, self.bias_slot, compute, {"beta": 1.0} if self.node.get("beta", 1) != 1 else {})

    def _new_bias(self, scale: Array | None, shift: Array | None) -> Array:
        bias, dtype = np.zeros(self.outputs), self.weight.dtype
        if self.bias is not None:
            bias, dtype = known(self.bias.array).astype(np.float64) * self.node.get("beta", 1.0), self.bias.dtype
        if scale is not None:
            bias = bias * scale
        return rounded(bias, dtype) if shift is None else shifted(bias, shift, dtype)


def is_padded(node: Node) -> bool:
    """Whether a convolution or a pool may read beyond the edges of its input."""
    if node.get("auto_pad", "NOTSET") in ("SAME_UPPER", "SAME_LOWER"):
        kernel = node.get("kernel_shape") or known(node.operands[1].shape, "the kernel's shape")[2:]
        return any(size != 1 for size in kernel)
    return any(node.get("pads", ()))


def may_see_only_padding(pool: Node) -> bool:
    """Whether a window of a pool may hold no element of its input."""
    if any(step > 1 for step in pool.get("dilations", ())):
        return is_padded(pool)
    return any(pad >= size for pad, size in zip(pool.get("pads", ()), pool.get("kernel_shape", ()) * 2, strict=False))


def layer_of(node: Node) -> LinearLayer:
    """Describe a node of `LAYERS`, or a Gather from a table. Declines if the shape of its weight is not known."""
    require(node.output.dtype in FLOATS, "it is not of a float type")
    if node.op == "Gather":
        *leading, columns = _sizes(node.operands[0], 2)
        require(node.get("axis") == 0, "it does not look up rows")
        return LinearLayer(node, (1, math.prod(leading), columns, 1), False, -1, weight_slot=0, bias_slot=None)
    if node.op in NORMALIZATIONS:
        return _normalization(node)
    if node.op == "MatMul":
        on_the_right = node.operands[1].constant is not None
        rows, columns, *rest = _sizes(node.operands[on_the_right], 2)
        require(not rest, "the weight is not a matrix")
        if on_the_right:
            return LinearLayer(node, (1, rows, columns, 1), False, -1, -1, bias_slot=None)
        require(known(node.operands[1].rank, "the rank") >= 2, "the data is a vector")
        return LinearLayer(node, (1, rows, columns, 1), True, -2, -2, weight_slot=0, bias_slot=None)
    first, second, *taps = _sizes(node.operands[1], 2)
    if node.op == "Gemm":
        return LinearLayer(node, (1, first, second, 1), bool(node.get("transB")), -1, -2 if node.get("transA") else -1)
    groups, axis = node.get("group"), -1 - len(taps)
    require(groups > 0 and first % groups == 0, "it is ill-formed")
    return LinearLayer(node, (groups, first // groups, second, math.prod(taps)), node.op == "Conv", axis, axis)


def _normalization(node: Node) -> LinearLayer:
    channels, *rest = _sizes(node.operands[1], 1)
    require(not rest and node.operands[1].dtype in FLOATS, "its scale is not a vector of floats")
    require(node.op != "BatchNormalization" or is_inference(node), "it is training")
    require(node.op != "GroupNormalization" or node.opset >= 21, "its scale is one for each group")
    if node.op in ("LayerNormalization", "RMSNormalization"):
        return LinearLayer(
            node, (channels, 1, 1, 1), True, -1, bias_slot=2 if node.op == "LayerNormalization" else None
        )
    return LinearLayer(node, (channels, 1, 1, 1), True, 1 - known(node.output.rank, "the rank"))


def _sizes(weight: Value, least_rank: int) -> list[int]:
    shape = known(weight.shape, "the weight's shape")
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    if len(sizes) != len(shape) or len(sizes) < least_rank:
        raise Skip("the weight's shape is not known, or is not that of a weight")
    return sizes
