"""Makes a fixed input axis dynamic, by propagating it through the graph and rewriting hard-coded sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphopt.ir import Dim, DType, Expr, Model, Node, Shape, TensorType, Value, dims
from graphopt.manager import Context
from graphopt.ops import Trait
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.common.views import constant_target
from graphopt.passes.deploy.dynamic_axes_check import FreedAxis, prove_at_second_size
from graphopt.passes.deploy.interface import forget_declared_sizes


def make_axes_dynamic(model: Model, context: Context, frozen: Mapping[tuple[Value, int], Dim]) -> None:
    """Free each (input, axis) for the size or name that it maps to. Axes that map alike move together."""
    inline_functions.run(model, context)
    original = model.copy()
    groups: dict[tuple[int, Dim], list[tuple[Value, int]]] = {}
    for (value, axis), new in frozen.items():
        assert isinstance(value.declared, TensorType) and value.declared.shape
        old = value.declared.shape[axis]
        assert isinstance(old, int)
        groups.setdefault((old, new), []).append((value, axis))
    propagation = _AxisPropagation(model, context)
    for (old, _), places in groups.items():
        propagation.free(places, old)
    propagation.follow()
    forget_declared_sizes(model.graph)
    axes = [FreedAxis({value.name: axis for value, axis in places}, old, new) for (old, new), places in groups.items()]
    prove_at_second_size(original, model, axes)


class _AxisPropagation:
    def __init__(self, model: Model, context: Context) -> None:
        self.graph = model.graph
        self.context = context
        self.inference = context.infer_shapes()
        self.before = {value: value.shape for graph in self.graph.graphs() for value in graph.values()}
        self.sizes: dict[Expr, int] = {}
        """Each freed size, with the number that it was."""

    def free(self, places: list[tuple[Value, int]], old: int) -> None:
        symbol = dims.unknown()
        self.sizes[symbol] = old
        for value, axis in places:
            assert isinstance(value.declared, TensorType) and value.declared.shape and value.shape
            value.type = TensorType(value.dtype, _with(value.shape, axis, symbol))
            value.contents = None
            self.graph.set_input_type(value, replace(value.declared, shape=_with(value.declared.shape, axis, symbol)))

    def follow(self) -> None:
        """Infer node by node. Whole-graph inference would learn from a frozen Reshape that nothing is free."""
        nodes = list(self.graph.walk())
        for value in (value for node in nodes for value in node.outputs):
            value.type = value.contents = None
        for node in nodes:
            if node.op == "Concat" or Trait.BROADCASTING in node.traits:
                self._widen_operands(node)
            if Trait.BROADCASTING in node.traits and self._part_rows(node):
                continue
            self.inference.infer(node)
            if Trait.RESHAPING in node.traits:
                self._retarget(node)

    def _is_free(self, size: Dim) -> bool:
        return isinstance(size, Expr) and not self.sizes.keys().isdisjoint(size.symbols)

    def _retarget(self, node: Node) -> None:
        source, result = node.operands[0], node.output
        now, was, wanted = source.shape, self.before.get(source), self.before.get(result)
        if now is None or was is None or wanted is None or not any(map(self._is_free, now)):
            return
        keeps_free_axes = result.shape is not None and all(size in result.shape for size in now if size in self.sizes)
        if node.op != "Reshape" and keeps_free_axes and any(size in self.sizes for size in now):
            return
        wanted = self._placed(now, was, wanted)
        if wanted is not None and wanted != result.shape and (new := self._reshaped(source, wanted, node)):
            self._stand_in(result, new)
            self.graph.remove(node)

    def _reshaped(self, value: Value, shape: Shape, before: Node) -> Value | None:
        if (target := self._target(value, shape, before)) is None:
            return None
        result = self.graph.add_node("Reshape", [value, target], before=before).output
        result.type = TensorType(value.dtype, shape)
        self.context.count("retarget_reshape")
        return result

    def _stand_in(self, old: Value, new: Value) -> None:
        self.before[new] = self.before[old]
        self.graph.supersede(old, new)

    def _part_rows(self, node: Node) -> bool:
        """At batch 1, `[k, ...]` broadcasts against `[1, k, ...]`. As `[n * k, ...]` it needs its batch axis back."""
        shapes = [value.shape or () for value in node.operands]
        for size, shape in itertools.product((size for size, old in self.sizes.items() if old == 1), shapes):
            rows = dims.divide_exactly(shape[0], size) if shape else None
            if rows is None or rows == 1 or not any(other[-len(shape) :][:1] == (rows,) for other in shapes):
                continue
            inputs = [
                self._reshaped(value, (size, rows, *own[1:]), node) if own[:1] == shape[:1] else value
                for value, own in zip(node.operands, shapes, strict=True)
            ]
            result = self._add(node.op, [value for value in inputs if value], node, **node.attributes)
            if result.shape is not None and result.rank != len(self.before[node.output] or ()):
                result = self._reshaped(result, (shape[0], *result.shape[2:]), node) or result
            self._stand_in(node.output, result)
            self.graph.remove(node)
            return True
        return False

    def _placed(self, now: Shape, was: Shape, old_result: Shape) -> Shape | None:
        """The result's old shape, with each freed size in the entry that holds its elements."""
        result = list(old_result)
        for axis, size in enumerate(now):
            outer = dims.product(was[:axis])
            factors: list[tuple[Dim, Dim]] = [
                (s, old) for s, old in self.sizes.items() if dims.divide_exactly(size, s) is not None
            ]
            for new, old in factors or ([(size, was[axis])] if self._is_free(size) else []):
                holders = [
                    place
                    for place in range(len(result))
                    if dims.divide_exactly(outer, dims.product(old_result[:place])) is not None
                    and dims.divide_exactly(dims.product(old_result[: place + 1]), outer * old) is not None
                ]
                # A size of 1 fits anywhere: prefer an entry of its own, at the axis where it is now.
                fits = [(result[place] != old, place != axis, place) for place in holders]
                holder = min(fits)[-1] if fits else 0
                share = dims.divide_exactly(result[holder], old) if fits else None
                if share is None:
                    return None
                result[holder] = share * new
                outer *= old
        return tuple(result)

    def _widen_operands(self, node: Node) -> None:
        """Give an operand that has the old size, where another has the freed one, the freed size too."""
        freed: dict[int, Dim] = {}  # by axis, counted from the back
        for value in reversed(node.operands):
            freed |= {back: size for back, size in enumerate(reversed(value.shape or ()), 1) if size in self.sizes}
        inputs = []
        for value in node.operands:
            for back in range(1, (value.rank or 0) + 1):
                size = freed.get(back)
                joined = node.op == "Concat" and node.get("axis") in (-back, (value.rank or 0) - back)
                if isinstance(size, Expr) and not joined and (value.shape or ())[-back] == self.sizes[size]:
                    value = self._widened(value, -back, size, node)
            inputs.append(value)
        self.graph.set_inputs(node, inputs)

    def _widened(self, value: Value, axis: int, size: Expr, user: Node) -> Value:
        if self.sizes[size] != 1:
            if (array := value.array) is None or not np.all(array == array.take([0], axis)):
                return value
            value = Value.of(array.take([0], axis))
        if user.op != "Concat":
            return value
        target = self._target(value, _with((1,) * (value.rank or 0), axis, size), user, literal=True)
        return self._add("Expand", [value, target], user) if target else value

    def _target(self, source: Value, shape: Shape, before: Node, *, literal: bool = False) -> Value | None:
        if not literal and (numbers := constant_target(source.shape, shape)) is not None:
            return Value.of(numbers, DType.INT64)
        entries = [self._computed(size, source, before) for size in shape]
        if entries.count(None) > 1:
            return None
        return self._add("Concat", [entry or Value.of([-1], DType.INT64) for entry in entries], before, axis=0)

    def _computed(self, size: Dim, source: Value, before: Node) -> Value | None:
        """A size as a tensor of one element, read from the source or the inputs, or multiplied from such sizes."""
        if isinstance(size, int):
            return Value.of([size], DType.INT64)
        holders = [
            (value, axis, dim) for value in (source, *self.graph.inputs) for axis, dim in enumerate(value.shape or ())
        ]
        for value, axis, dim in sorted(holders, key=lambda holder: holder[2] != size):
            rest = dims.divide_exactly(size, dim) if isinstance(dim, Expr) else None
            if rest is not None and (factor := self._computed(rest, source, before)):
                read = self._add("Gather", [self._add("Shape", [value], before), Value.of([axis], DType.INT64)], before)
                return read if rest == 1 else self._add("Mul", [read, factor], before)
        return None

    def _add(self, op: str, inputs: list[Value], before: Node, **attributes: int) -> Value:
        node = self.graph.add_node(op, inputs, attributes, before=before)
        self.inference.infer(node)
        return node.output


def _with(shape: Shape, axis: int, size: Dim) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)
