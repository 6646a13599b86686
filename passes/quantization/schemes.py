"""The three schemes, and the grid that each gives a weight."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from graphopt.errors import UsageError, unknown_name
from graphopt.ir import DType
from graphopt.manager import IntegerForms, Target
from graphopt.passes.quantization.layers import Kind, Weight
from graphopt.passes.quantization.rounding import Grid

INT8 = Grid(DType.INT8, -127, 127)

INT7 = Grid(DType.INT8, -64, 63)
"""x86 without VNNI adds two products of uint8 and int8 in a saturating int16. With these weights, they always fit."""

_WIDE_BLOCKS = (128, 64, 32)


class Scheme(enum.StrEnum):
    DYNAMIC = "int8-dynamic"
    STATIC = "int8"
    INT4 = "int4"

    @classmethod
    def named(cls, name: str) -> Scheme:
        if name not in list(cls):
            raise unknown_name("scheme", str(name), [scheme.value for scheme in cls])
        return cls(name)

    @property
    def opset(self) -> int:
        """The lowest that has its operators."""
        return {Scheme.DYNAMIC: 11, Scheme.STATIC: 13, Scheme.INT4: 21}[self]


@dataclass(frozen=True)
class TargetScheme:
    """A scheme, as one target takes it."""

    scheme: Scheme
    forms: IntegerForms
    full_range: bool = False

    @classmethod
    def of(cls, scheme: str, target: Target, *, full_range: bool = False) -> TargetScheme:
        recipe = cls(Scheme.named(scheme), target.integer_forms, full_range)
        if recipe.scheme is Scheme.DYNAMIC and recipe.forms.dynamic is None:
            raise UsageError(f"the target {target.name} has no dynamic quantization: choose int8 or int4")
        if target.max_opset is not None and target.max_opset < recipe.opset:
            raise UsageError(
                f"{scheme} needs opset {recipe.opset}, and the target {target.name} ends at {target.max_opset}"
            )
        return recipe

    @property
    def opset(self) -> int:
        return max(self.scheme.opset, 13 if self.forms.dynamic == "implicit" else 0)

    def scheme_of(self, weight: Weight) -> Scheme:
        """Where 4-bit weights must be private, one that several products of a graph share cannot have 4 bits."""
        graphs = [layer.node.graph for layer in weight.layers if layer.kind is Kind.PRODUCT]
        is_reused = len(set(graphs)) < len(graphs) and self.forms.private_weights
        return Scheme.DYNAMIC if self.scheme is Scheme.INT4 and is_reused else self.scheme

    def quantizes_input(self, weight: Weight) -> bool:
        """Whether a layer multiplies it by 8-bit activations."""
        scheme = self.scheme_of(weight)
        if scheme is Scheme.STATIC and Kind.CONVOLUTION in weight.kinds:
            return True
        return self.is_dynamic_lstm(weight) or (scheme is not Scheme.INT4 and Kind.PRODUCT in weight.kinds)

    def is_dynamic_lstm(self, weight: Weight) -> bool:
        node = weight.layers[0].node
        is_plain = node.op == "LSTM" and not node.get("layout") and weight.is_private
        return is_plain and self.forms.dynamic_lstm and self.scheme is not Scheme.INT4

    def grid(self, weight: Weight) -> Grid:
        if self.scheme_of(weight) is not Scheme.INT4:
            may_saturate = self.forms.saturates and not self.full_range and self.quantizes_input(weight)
            return INT7 if may_saturate else INT8
        block, is_signed = self.forms.block_size, self.forms.symmetric
        fills_blocks = weight.depth % block == 0 if self.forms.whole_blocks else weight.depth >= block // 2
        if weight.kinds == {Kind.PRODUCT} and fills_blocks:
            return Grid(DType.INT4, -8, 7, block) if is_signed else Grid(DType.UINT4, 0, 15, block)
        is_packed_table = weight.kinds == {Kind.LOOKUP} and self.forms.gathers_integers
        if is_packed_table and not is_signed and weight.depth % block == 0:
            return Grid(DType.UINT4, 0, 15, block)
        # A tied table in 8 bits is still smaller than two in 4, and it is the layer that 4 bits harm most.
        return self.wide_grid(weight)

    def wide_grid(self, weight: Weight) -> Grid:
        """8 bits, for a weight of a 4-bit model. onnxruntime is fastest with long blocks."""
        blocks = [block for block in _WIDE_BLOCKS if weight.depth % block == 0]
        has_blocks = blocks and Kind.PRODUCT in weight.kinds and not self.forms.symmetric
        return Grid(DType.INT8, INT8.low, INT8.high, blocks[0]) if has_blocks else INT8
