"""Finds the constants that can absorb a scale or a shift, searching past the nodes that it commutes with."""

from __future__ import annotations

import contextlib

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.axes import POOLS, axis_of, static_size
from graphopt.passes.common.constants import is_dense
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.slicing import MAX_PIECES, positions_among
from graphopt.passes.weights.affine import Affine
from graphopt.passes.weights.edits import Edit, readers, rounded, scaled, shifted
from graphopt.passes.weights.layers import LAYERS, is_padded, layer_of, may_see_only_padding
from graphopt.passes.weights.linearity import common_source
from graphopt.rewrite import Skip, known, require, setting

_MAX_STEPS = 32
_RECTIFIERS = frozenset({"Relu", "LeakyRelu", "PRelu"})
_SELECTIONS = frozenset({"Expand", "Gather", "Slice", "Tile"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "MatMul"})

PASSABLE = frozenset({*operators_with(Trait.RESHAPING), "Transpose", *_RECTIFIERS, *POOLS, *_SELECTIONS})
"""Operators with one data input that some maps commute with."""

UPSTREAM = frozenset({*LAYERS, *PASSABLE, *_ARITHMETIC, "Split"})
DOWNSTREAM = frozenset({*LAYERS, *PASSABLE, "Concat", *operators_with(Trait.MEASURING)})


class AbsorptionSearch:
    """One search, of a bounded number of steps. Its methods return edits, or decline."""

    def __init__(self) -> None:
        self._steps = 0

    def upstream(self, value: Value, reader: Node, affine: Affine) -> list[Edit]:
        """The edits after which `value`, which only `reader` may see, has the map applied to it."""
        require(readers(value) == [reader] and reader.inputs.count(value) == 1, "a value is used elsewhere")
        require(value.graph is reader.graph, "a value comes from an enclosing graph")
        return self._into_producer(value, affine)

    def downstream(self, value: Value, affine: Affine) -> list[Edit]:
        """The edits after which the users of `value` behave as if the map had been applied to it."""
        users = readers(value)
        require(users, "it is dead")
        return [edit for user in users for edit in self._into_user(user, value, affine)]

    def _into_producer(self, value: Value, affine: Affine) -> list[Edit]:
        node = known(value.producer, "the producer")
        self._step(node.op in UPSTREAM)
        require(affine.fits(value), "the constants would enlarge a value")
        if node.op == "Split":
            axis, start, stop, size = _stretch(node, node.outputs, value)
            return self.upstream(node.operands[0], node, affine.embedded(axis, start, stop, size))
        require(value is node.output, "it is not the first output")
        is_lookup = node.op == "Gather" and is_dense(node.operands[0])
        if node.op in _ARITHMETIC and not (node.op == "MatMul" and any(map(is_dense, node.operands))):
            return self._into_operands(node, affine)
        if node.op in LAYERS or is_lookup:
            return layer_of(node).absorb_after(affine)
        return self.upstream(node.operands[0], node, _across(node, affine, forwards=False))

    def _step(self, possible: bool) -> None:
        self._steps += 1
        require(possible and self._steps <= _MAX_STEPS, "no weight is within reach")

    def _into_user(self, node: Node, value: Value, affine: Affine) -> list[Edit]:
        self._step(node.op in DOWNSTREAM)
        require(node.inputs.count(value) == 1, "it is read twice")
        if node.op == "Concat":
            return self.downstream(node.output, affine.embedded(*_stretch(node, node.operands, value)))
        if node.op not in LAYERS:
            require(value is node.inputs[0], "it is not the data input")
            return self.downstream(node.output, _across(node, affine, forwards=True))
        if node.op == "MatMul" and not any(map(is_dense, node.operands)):
            require(affine.axis is None and affine.shift is None, "only a number may move to the other factor")
            return self.upstream(node.operands[node.operands[0] is value], node, affine)
        layer = layer_of(node)
        require(value is node.inputs[1 - layer.weight_slot], "it is not the data input")
        if node.op != "MatMul" or (shift := affine.shift) is None:
            return layer.absorb_before(affine)
        # A MatMul has its bias in the Add that follows.
        (add, *others) = readers(node.output) or [node]
        require(add.op == "Add" and not others and layer.weight_slot == 1, "it has no bias")
        slot = 1 - add.inputs.index(node.output)
        bias = add.operands[slot]
        require(is_dense(bias) and is_dense(layer.weight) and bias.shape == (layer.outputs,), "it has no bias")
        require(affine.lies_along(-1, layer.inputs), "the constants do not lie along the channels")
        edit = Edit(add, slot, lambda: shifted(_exact(bias), layer.response(shift), bias.dtype))
        return [edit] if affine.scale is None else [edit, *layer.absorb_before(affine.scale_only())]

    def _into_operands(self, node: Node, affine: Affine) -> list[Edit]:
        require(node.output.dtype.bits >= 32, "a narrow float may overflow on the way")
        first, second = node.operands
        slot = next((slot for slot in (1, 0) if is_dense(node.operands[slot])), None)
        if node.op in ("Add", "Sub"):
            if slot is None:
                return self._into_terms(node, affine)
            require(node.op == "Add" or slot == 0 or affine.shift is None, "the shift would change its sign")
            other = node.operands[1 - slot]
            require(affine.scale is not None or made_by(other, "MatMul", "Mul"), "it is a plain chain of constants")
            require(made_by(other, *LAYERS) or not affine.may_flip, "the sign of a zero could change")
            rest = [] if affine.scale is None else self.upstream(other, node, affine.scale_only())
            return [*rest, _edit_operand(node, slot, affine)]
        require(affine.shift is None and affine.is_moderate, "only an ordinary factor goes into a product")
        require(node.op != "MatMul" or affine.axis is None, "the constants do not survive the product")
        if slot is not None and (node.op == "Mul" or slot == 0):
            with contextlib.suppress(Skip):
                return [_edit_factor(node, slot, affine)]
        if slot is not None:
            factors = np.abs(_exact(node.operands[slot])).ravel()
            require(Affine(None, factors[factors != 0]).is_moderate, "the step could overflow or underflow alone")
        with contextlib.suppress(Skip):
            return self.upstream(first, node, affine)
        require(node.op != "Div", "a divisor takes no factor")
        return self.upstream(second, node, affine)

    def _into_terms(self, node: Node, affine: Affine) -> list[Edit]:
        """Both terms take the scale, and one of them the shift."""
        require(affine.is_moderate and not affine.may_flip, "the factor is extreme or negative")
        first, second = node.operands

        def shifting(one: Value, other: Value) -> list[Edit]:
            rest = [] if affine.scale is None else self.upstream(other, node, affine.scale_only())
            return [*self.upstream(one, node, affine), *rest]

        with contextlib.suppress(Skip):
            return shifting(first, second)
        if affine.shift is None:
            require(affine.axis is None, "a term has no weight within reach")
            source = common_source(node)
            require(source.graph is node.graph, "a value comes from an enclosing graph")
            return self._into_producer(source, affine)
        require(node.op == "Add", "the shift would change its sign")
        return shifting(second, first)


def _exact(constant: Value) -> Array:
    return known(constant.array).astype(np.float64)


def _require_room(constant: Value, affine: Affine) -> None:
    size = known(constant.constant).size
    require(size == 1 or affine.fits(constant), "the constants lie along different axes")
    require(
        len(constant.users) == 1 or size <= max(known(constant.constant).shape, default=1), "the constant is shared"
    )


def _edit_operand(node: Node, slot: int, affine: Affine) -> Edit:
    """A constant term takes the whole map."""
    constant = node.operands[slot]
    _require_room(constant, affine)

    def compute() -> Array:
        term = _exact(constant) if affine.scale is None else _exact(constant) * affine.broadcastable(affine.scale)
        if affine.shift is None:
            return rounded(term, constant.dtype)
        return shifted(term, affine.broadcastable(affine.shift), constant.dtype)

    return Edit(node, slot, compute)


def _edit_factor(node: Node, slot: int, affine: Affine) -> Edit:
    constant, scale = node.operands[slot], known(affine.scale)
    _require_room(constant, affine)
    require(known(constant.constant).size > 1 or affine.axis is None, "the constant would grow")
    factor = np.abs(known(constant.array))
    require(np.all(factor <= 1) or np.all(np.abs(scale) >= 1), "the first step could overflow alone")
    require(np.all(factor >= 2.0**-32) or np.all(np.abs(scale) <= 1), "the first step could underflow alone")
    return Edit(node, slot, lambda: scaled(known(constant.array), affine.broadcastable(scale)))


def _across(node: Node, affine: Affine, *, forwards: bool) -> Affine:
    """The map on the other side of a node of `PASSABLE`."""
    source, result = node.operands[0], node.output
    if Trait.RESHAPING in node.traits:
        return affine.reshaped(source.shape, result.shape) if forwards else affine.reshaped(result.shape, source.shape)
    if node.op == "Transpose":
        perm = list(setting(node, "perm"))
        require(sorted(perm) == list(range(len(perm))) and len(perm) == source.rank, "its rank is not known")
        return affine.permuted(np.argsort(perm).tolist() if forwards else perm)
    if node.op in _SELECTIONS:
        require(affine.axis is None, "the constants may lie along an axis that it changes")
        return affine
    if node.op in POOLS:
        require(affine.axis in (None, 1 - known(result.rank, "the rank")), "the constants vary within a window")
        require(not any(value.users for value in node.outputs[1:]), "rounding could change which position wins")
        require(not may_see_only_padding(node), "a window may see nothing but padding")
        if "Average" in node.op:
            require(affine.shift is None or not node.get("count_include_pad") or not is_padded(node), "zeros count")
            require(affine.shift is None or not node.get("ceil_mode"), "zeros may count")
            return affine
        require(not affine.may_flip, "a negative factor turns the largest into the smallest")
        return affine
    require(affine.shift is None and not affine.may_flip, "only a positive factor passes a rectifier")
    return affine


def _stretch(node: Node, parts: tuple[Value, ...], part: Value) -> tuple[int, int, int, int]:
    """The axis of a Split or a Concat, where on it a part starts and stops, and its whole size."""
    require(len(parts) <= MAX_PIECES, "it has very many parts")
    axis = axis_of(node) - known(part.rank, "the rank")
    positions = positions_among(parts, part, axis)
    return axis, positions.start, positions.stop, sum(static_size(value, axis) for value in parts)
