"""The two ways in which a region's values can be laid out differently: with axes permuted, or under another shape."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphopt.ir import Node, Shape, Value, dims
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.axes import normalized_axes, reduced_axes, reduced_shape
from graphopt.passes.common.constants import is_dense
from graphopt.passes.common.slicing import sliced, spans
from graphopt.passes.common.views import VIEW, is_view, reshape, without_ones
from graphopt.rewrite import Ops, Skip, known, require, setting

_ONE_INPUT = operators_with(Trait.ELEMENTWISE) | {"Clip"}
_BROADCASTING, _REDUCTION = Trait.BROADCASTING, Trait.REDUCTION  # before Python 3.12, looking up a member is slow
_ALONG_AN_AXIS = frozenset({"Concat", "Split", "Softmax", "LogSoftmax"})


def has_layouts(node: Node) -> bool:
    """Whether any layout could admit a node, by its operator alone."""
    op, traits = node.op, node.traits
    return op in _ONE_INPUT or op in _ALONG_AN_AXIS or op == "Slice" or _BROADCASTING in traits or _REDUCTION in traits


class Layout(abc.ABC):
    @abc.abstractmethod
    def admits(self, node: Node) -> bool:
        """Whether the node can work in this layout."""

    @abc.abstractmethod
    def absorbs(self, node: Node) -> bool:
        """Whether a change of layout next to this node merges into it."""

    @abc.abstractmethod
    def enter(self, op: Ops, value: Value) -> Value:
        """A value from outside, in the new layout."""

    @abc.abstractmethod
    def leave(self, op: Ops, new: Value, old: Value) -> Value:
        """A value of the new layout, back in the old one."""

    @abc.abstractmethod
    def leave_through(self, op: Ops, new: Value, user: Node) -> Value:
        """What an absorbing user gives, from its input in the new layout."""

    def is_indifferent(self, value: Value) -> bool:
        """Whether it broadcasts alike in both layouts."""
        return value.shape == ()

    def data_inputs(self, node: Node) -> Sequence[Value]:
        return node.operands if _BROADCASTING in node.traits or node.op == "Concat" else node.operands[:1]

    def rebuild(self, op: Ops, node: Node, changed: Mapping[Value, Value]) -> Sequence[Value]:
        """The node's outputs, computed in the new layout."""
        return [op.like(node, *self._inputs(node, changed))]

    def _inputs(self, node: Node, changed: Mapping[Value, Value]) -> list[Value | None]:
        data = [changed[value] for value in self.data_inputs(node)]
        return [*data, *node.inputs[len(data) :]]


@dataclass(frozen=True)
class Permuted(Layout):
    """Each value is replaced by its Transpose under `perm`."""

    perm: tuple[int, ...]

    @classmethod
    def of(cls, transpose: Node) -> Permuted:
        return cls(tuple(setting(transpose, "perm")))

    def inverse(self) -> Permuted:
        return Permuted(tuple(sorted(range(len(self.perm)), key=self.perm.__getitem__)))

    def admits(self, node: Node) -> bool:
        for value in node.outputs:
            if value.rank != len(self.perm):
                return False
        if not node.outputs:
            return False
        traits = node.traits
        if node.op in _ONE_INPUT or _BROADCASTING in traits:
            return all(value.rank is not None for value in node.operands)
        if _REDUCTION in traits and not node.get("keepdims"):  # its input has more axes than the permutation
            return False
        if _REDUCTION in traits or node.op in _ALONG_AN_AXIS or node.op == "Slice":
            # Runtimes reduce and copy fastest along the last axis, so work must not move away from it.
            try:
                axes = self._axes(node)
            except Skip:
                return False
            last = len(self.perm) - 1
            if _REDUCTION in traits or "Softmax" in node.op:
                return bool(axes) and (last not in axes or self.perm[last] in axes)
            return last in axes or self.perm[last] not in axes
        return False

    def _axes(self, node: Node) -> tuple[int, ...]:
        if node.op == "Slice":
            return tuple(spans(node))
        require(node.opset >= 13 or "Softmax" not in node.op, "it flattens its input")
        axes = setting(node, "axes") or () if _REDUCTION in node.traits else [node.get("axis")]
        return normalized_axes(axes, len(self.perm))

    def absorbs(self, node: Node) -> bool:
        return node.op == "Transpose" and node.output.rank == len(self.perm)

    def is_indifferent(self, value: Value) -> bool:
        return value.shape is not None and not without_ones(value.shape)

    def enter(self, op: Ops, value: Value) -> Value:
        shape = known(value.shape, "the shape")
        if self.is_indifferent(value):
            return value
        missing = len(self.perm) - len(shape)
        if (array := value.array) is not None:
            return op.constant(array.reshape((1,) * missing + array.shape).transpose(self.perm))
        if value.producer is not None and self.absorbs(value.producer):
            earlier = setting(value.producer, "perm")
            return _transposed(op, value.producer.operands[0], [earlier[axis] for axis in self.perm])
        return _transposed(op, op.Unsqueeze(value, axes=range(missing)) if missing else value, self.perm)

    def leave(self, op: Ops, new: Value, old: Value) -> Value:
        return _transposed(op, new, self.inverse().perm)

    def leave_through(self, op: Ops, new: Value, user: Node) -> Value:
        back = self.inverse().perm
        return _transposed(op, new, [back[axis] for axis in setting(user, "perm")])

    def rebuild(self, op: Ops, node: Node, changed: Mapping[Value, Value]) -> Sequence[Value]:
        if node.op in _ONE_INPUT or _BROADCASTING in node.traits:
            return super().rebuild(op, node, changed)
        inputs, axes = self._inputs(node, changed), [self.perm.index(axis) for axis in self._axes(node)]
        if node.op == "Slice":
            return [sliced(op, known(inputs[0]), dict(zip(axes, spans(node).values(), strict=True)))]
        if _REDUCTION in node.traits:
            return [op.like(node, inputs[0], axes=sorted(axes))]
        return op.node(node.op, *inputs, outputs=len(node.outputs), **{**node.attributes, "axis": axes[0]}).outputs


def _transposed(op: Ops, value: Value, perm: Sequence[int]) -> Value:
    return value if list(perm) == sorted(perm) else op.Transpose(value, perm=perm)


@dataclass(frozen=True)
class Reshaped(Layout):
    """Each value of shape `before` is replaced by the same elements under the shape `after`."""

    before: Shape
    after: Shape

    def admits(self, node: Node) -> bool:
        outputs = node.outputs
        if not outputs or outputs[0].shape != self.before:
            return False
        traits = node.traits
        if _REDUCTION in traits:
            return self._keeps_axes(node)
        if node.op not in _ONE_INPUT and _BROADCASTING not in traits:
            return False
        for value in node.operands if _BROADCASTING in traits else node.operands[:1]:
            if value.shape not in (self.before, ()) and self._constant_shape(value) is None:
                return False
        return True

    def _keeps_axes(self, reduction: Node) -> bool:
        """Whether `after` is the shape that the reduction gives with the other `keepdims`."""
        try:
            shape, axes = known(reduction.operands[0].shape), reduced_axes(reduction)
        except Skip:
            return False
        return self.after == reduced_shape(shape, axes, keepdims=not reduction.get("keepdims"))

    def _constant_shape(self, value: Value) -> tuple[int, ...] | None:
        """The shape under which a constant broadcasts against `after` as it did against `before`."""
        tensor = value.constant
        if tensor is None or not is_dense(value):
            return None
        varying = [axis for axis, size in enumerate(tensor.shape, len(self.before) - len(tensor.shape)) if size != 1]
        if not varying:
            return ()
        first, end = varying[0], varying[-1] + 1
        if dims.product(self.before[first:end]) != tensor.size:
            return None
        outer, inner = dims.product(self.before[:first]), dims.product(self.before[end:])
        starts = [axis for axis in range(len(self.after)) if dims.product(self.after[:axis]) == outer]
        ends = [axis for axis in range(len(self.after) + 1) if dims.product(self.after[axis:]) == inner]
        sizes = [size for size in self.after[starts[-1] : ends[0]] if isinstance(size, int)] if starts and ends else []
        return (*sizes, *[1] * (len(self.after) - ends[0])) if sizes and math.prod(sizes) == tensor.size else None

    def absorbs(self, node: Node) -> bool:
        return node.op in VIEW and is_view(node)

    def data_inputs(self, node: Node) -> Sequence[Value]:
        return () if _REDUCTION in node.traits else super().data_inputs(node)

    def enter(self, op: Ops, value: Value) -> Value:
        if value.shape == () and self.before != ():
            return value
        if value.constant is not None and (shape := self._constant_shape(value)) is not None:
            return op.constant(value.constant.reshaped(shape))
        node = value.producer
        return reshape(op, node.operands[0] if node and self.absorbs(node) else value, self.after)

    def leave(self, op: Ops, new: Value, old: Value) -> Value:
        return reshape(op, new, self.before)

    def leave_through(self, op: Ops, new: Value, user: Node) -> Value:
        return reshape(op, new, known(user.output.shape, "the shape"))

    def rebuild(self, op: Ops, node: Node, changed: Mapping[Value, Value]) -> Sequence[Value]:
        if _REDUCTION in node.traits:
            return [op.like(node, *node.inputs, keepdims=int(not node.get("keepdims")))]
        (result,) = super().rebuild(op, node, changed)
        require(result.shape == self.after, "no operand has the full shape")
        return [result]
