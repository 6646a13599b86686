"""Dense layers work on matrices, where a Gemm takes in the Add, if that needs fewer nodes. `unflattening` goes back.

A region is a connected set of nodes that work row by row. In a transformer it is everything but attention itself.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

from graphopt.ir import Dim, DType, Node, Shape, TensorType, Value, dims
from graphopt.ops import Trait
from graphopt.passes.common.constants import as_row
from graphopt.passes.common.views import constant_target
from graphopt.passes.weights.rowwise import ALONG_AN_AXIS, row_inputs
from graphopt.rewrite import Rewriter, Skip, known, require, setting, sweep_rule

_MAX_USERS = 64


@sweep_rule("MatMul", "Gemm")
def flatten_rows(nodes: list[Node], rewriter: Rewriter) -> None:
    """Merge the leading axes across a chain of dense layers, so that each MatMul and Add can be a Gemm."""
    seen: set[Node] = set()
    for node in nodes:
        seed = _seed(node) if node.alive else None
        if seed is not None and seed not in seen and (shape := seed.output.shape) is not None and len(shape) > 2:
            region = _grow(seed, shape[:-1])
            seen.update(region)
            with contextlib.suppress(Skip):
                require(region, "it does not work row by row")
                change = _Flattening(region, shape[:-1])
                require(change.saving() > 0, "it saves nothing")
                rewriter.begin(seed, list(region))
                change.commit()


def _seed(layer: Node) -> Node | None:
    """A MatMul of a tensor, or the node before the view that makes a matrix for the layer."""
    view = layer.operands[0].producer
    if layer.output.rank != 2:
        return layer
    return view.operands[0].producer if view is not None and Trait.RESHAPING in view.traits else None


def _grow(seed: Node, leading: Shape) -> dict[Node, list[Value]]:
    """The region's nodes in order, each with those of its inputs that have rows."""
    region: dict[Node, list[Value]] = {}
    pending, met = [seed], {seed}
    while pending:
        node = pending.pop()
        if (inputs := row_inputs(node, leading)) is None:
            continue
        region[node] = inputs
        neighbours = [value.producer for value in inputs]
        neighbours += [
            user for value in (*inputs, *node.outputs) if len(value.users) <= _MAX_USERS for user in value.users
        ]
        for other in neighbours:
            if other is not None and other not in met and other.graph is seed.graph:
                met.add(other)
                pending.append(other)
    return {node: region[node] for node in sorted(region, key=lambda node: node.position)}


@dataclass
class _Flattening:
    region: dict[Node, list[Value]]
    leading: Shape
    _targets: dict[Shape, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.first = next(iter(self.region))
        self.graph = self.first.graph
        self.rows = dims.product(self.leading)
        inputs = dict.fromkeys(value for values in self.region.values() for value in values)
        self.entries = [value for value in inputs if value.producer not in self.region]
        self.results = [value for node in self.region for value in node.outputs]
        self.anchor = self.region[self.first][0]
        """It has the leading axes, and does not depend on the region."""

    def _flat(self, value: Value) -> tuple[Dim, Dim]:
        return self.rows, known(value.shape)[-1]

    def _source(self, entry: Value) -> Value:
        """What to make a matrix of: an entry, or the input of the view that makes it."""
        view = entry.producer
        if view is None or Trait.RESHAPING not in view.traits or view.graph is not self.graph:
            return entry
        return entry if view.operands[0].producer in self.region else view.operands[0]

    def _exits(self, value: Value) -> tuple[list[Node], list[Node]]:
        """The users outside the region: views that can start from the matrix, and those that need the old shape."""
        users = [user for user in value.users if user not in self.region]
        views = [
            user
            for user in users
            if Trait.RESHAPING in user.traits
            and user.graph is self.graph
            and user.inputs[0] is value
            and user.output.shape is not None
            and (user.output.shape == self._flat(value) or self._can_reach(user.output.shape))
        ]
        reshaping = set(views)
        return views, [user for user in users if user not in reshaping]

    def _can_reach(self, shape: Shape) -> bool:
        """Whether a target can be written. Only with allowzero does a computed one hold for sizes of 0."""
        count = len(self.leading)
        fixed_tail = all(isinstance(size, int) and size > 0 for size in shape[count:])
        computable = shape[:count] == self.leading and fixed_tail and self.graph.opset >= 14
        return computable or constant_target(None, shape) is not None

    def saving(self) -> int:
        """By how many nodes the graph shrinks, once the other rules have formed the Gemms."""
        saving, shapes = len(self._absorbed()), set()
        for entry in self.entries:
            source = self._source(entry)
            saving -= source.shape != self._flat(entry)
            saving += source is not entry and all(user in self.region for user in entry.users)
        for value in self.results:
            views, others = self._exits(value)
            saving += sum(view.output.shape == self._flat(value) for view in views) - bool(others)
            shapes |= {known(view.output.shape) for view in views} - {self._flat(value)}
            if others:
                require(self._can_reach(known(value.shape)), "the old shape cannot be restored at every size")
                shapes.add(known(value.shape))
        computed = sum(constant_target(None, shape) is None for shape in shapes)
        return saving - (computed and computed + 1 + (self.graph.opset < 15))

    def _absorbed(self) -> set[Node]:
        """The Adds and Transposes that Gemms will take in."""
        found = set()
        for node in self.region:
            if node.op == "MatMul":
                user, weight = node.output.sole_user, node.operands[1]
                if user is not None and user in self.region and user.op == "Add" and len(set(user.operands)) == 2:
                    found |= {user} if user.output.shape == node.output.shape else set()
                if weight.producer is not None and weight.producer.op == "Transpose" and weight.sole_user is node:
                    found.add(weight.producer)
        return found

    def commit(self) -> None:
        exits = [(value, *self._exits(value)) for value in self.results]
        matrices = {entry: self._enter(entry) for entry in self.entries}
        for node, inputs in self.region.items():
            self.graph.set_inputs(node, [v and (matrices.get(v, v) if v in inputs else as_row(v)) for v in node.inputs])
            _name_last_axis(node)
        for value, views, others in exits:
            if others:
                self._restore(value, views)
            for view in views:
                self._replace_view(view, value)
        for value in self.results:
            value.type, value.declared, value.contents = TensorType(value.dtype, self._flat(value)), None, None

    def _enter(self, entry: Value) -> Value:
        source, shape = self._source(entry), self._flat(entry)
        if source.shape == shape:
            return source
        target = Value.of([-1, *_numbers(shape[1:])], DType.INT64)
        matrix = self.graph.add_node("Reshape", [source, target]).output
        matrix.type = TensorType(entry.dtype, shape)
        return matrix

    def _reshape(self, matrix: Value, shape: Shape, before: Node | None) -> Value:
        target = constant_target(None, shape)
        inputs = [matrix, self._computed_target(shape) if target is None else Value.of(target, DType.INT64)]
        result = self.graph.add_node(
            "Reshape", inputs, {"allowzero": 1} if target is None else {}, before=before
        ).output
        result.type = TensorType(matrix.dtype, shape)
        return result

    def _computed_target(self, shape: Shape) -> Value:
        graph, count = self.graph, len(self.leading)
        if self.leading not in self._targets:
            sizes = graph.add_node(
                "Shape", [self.anchor], {"end": count} if graph.opset >= 15 else {}, before=self.first
            )
            if graph.opset < 15:
                bounds = [Value.of([bound], DType.INT64) for bound in (0, count)]
                sizes = graph.add_node("Slice", [sizes.output, *bounds], before=self.first)
            self._targets[self.leading] = sizes.output
        if shape not in self._targets:
            parts = [
                self._targets[self.leading],
                Value.of(_numbers(shape[count:]), DType.INT64),
            ]
            self._targets[shape] = graph.add_node("Concat", parts, {"axis": 0}, before=self.first).output
        return self._targets[shape]

    def _replace_view(self, view: Node, value: Value) -> None:
        old, shape = view.output, known(view.output.shape)
        new = value if shape == self._flat(value) and not old.is_output else self._reshape(value, shape, view)
        if new is value:
            self.graph.replace_uses(old, new)
        else:
            self.graph.supersede(old, new)
            known(new.producer).name = view.name
        self.graph.remove(view)

    def _restore(self, value: Value, views: list[Node]) -> None:
        """Give the users outside the region the value in its old shape."""
        keeping = {user: user.inputs for user in (*views, *(user for user in value.users if user in self.region))}
        self.graph.supersede(value, self._reshape(value, known(value.shape), None))
        for user, inputs in keeping.items():
            self.graph.set_inputs(user, inputs)


def _numbers(sizes: Shape) -> list[int]:
    """Sizes that are known to be numbers, typed as such."""
    return [size for size in sizes if isinstance(size, int)]


def _name_last_axis(node: Node) -> None:
    if node.op in ALONG_AN_AXIS and node.get("axis") != -1:
        node.graph.set_attributes(node, {"axis": 1})
    elif Trait.REDUCTION in node.traits and setting(node, "axes") != (-1,):
        if "axes" in node.attributes:
            node.graph.set_attributes(node, {"axes": [1]})
        else:
            node.graph.set_input(node, 1, Value.of([1], DType.INT64))


RULES = [flatten_rows]
