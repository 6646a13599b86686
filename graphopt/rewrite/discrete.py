"""Sensitivity analysis: finds the floats that decide a discrete result, so that every bit of them counts.

`floor(n / 16000 * 50)` is another integer if the two factors are merged. A *sink* is a node that turns a float into
something discrete. A value is *sensitive* if it reaches a sink through plain arithmetic and moves of elements alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from graphopt.builder.expansion import Expansion
from graphopt.builder.skip import Skip
from graphopt.ir import Graph, Model, Node, Value
from graphopt.ir.traits import Trait
from graphopt.shapes import expand

_SIZING = {"OneHot": slice(0, 2), "Resize": slice(1, None), "Upsample": slice(1, None)}
"""The operands that are sizes or positions, although they may be floats."""


def is_reproducible(node: Node) -> bool:
    """Whether every runtime gives the same bits for it: it has no approximation, and no sum of free order."""
    if node.op == "Pow":
        return (exponent := node.operands[-1].array) is not None and bool((exponent == 2).all())
    if node.op in ("Scatter", "ScatterElements", "ScatterND"):
        return node.get("reduction", "none") not in ("add", "mul")
    if node.op in ("Resize", "Upsample"):
        return bool(node.get("mode") == "nearest")
    if node.op == "Sum":
        return len(node.inputs) <= 2
    traits = node.traits
    return (
        Trait.COPYING in traits
        or Trait.CORRECTLY_ROUNDED in traits
        or (Trait.DISCRETE in traits and node.op != "Range")
    )


def is_plain(node: Node) -> bool:
    """Whether its operands are sensitive if its result is. Layers and most activations end the chain."""
    if (expansion := _expansion_of(node)) is not None:
        return all(map(is_plain, expansion.graph))
    return Trait.PLAIN_ARITHMETIC in node.traits or is_reproducible(node)


def is_sink(node: Node) -> bool:
    return any(map(_may_be_float, _deciding(node)))


class Sensitivity:
    """The sensitive values of a model, through bodies and function calls, found in linear time on first use.

    As an observer of the graph it follows edits. Values are never unmarked, so it errs on the safe side.
    `deciding` stands for other sinks: it gives the operands of a node to start from.
    """

    def __init__(self, model: Model, deciding: Callable[[Node], Sequence[Value]] | None = None) -> None:
        self._model = model
        self._deciding = deciding or _deciding
        self._marked: set[Value] = set()
        self._passed_from: dict[Value, set[Value]] = {}
        """Aliases of a value across the boundary of a subgraph or a function."""
        self._unvisited: dict[Node, None] | None = None

    @classmethod
    def of_angles(cls, model: Model) -> Sensitivity:
        """With periodic functions as the sinks. In float16, an angle of 4,000 is off by radians."""
        return cls(model, lambda node: node.operands if Trait.PERIODIC in node.traits else ())

    def __contains__(self, value: object) -> bool:
        self._update()
        return value in self._marked

    def is_produced_by(self, node: Node) -> bool:
        """Whether a result of the node is sensitive."""
        self._update()
        return not self._marked.isdisjoint(node.outputs)

    def counts_every_bit(self, node: Node, operands: Iterable[Value]) -> bool:
        """Whether rounding these operands of a node could change a discrete result."""
        return (self.is_produced_by(node) and is_plain(node)) or (is_sink(node) and any(v in self for v in operands))

    def is_touched(self, matched: Sequence[Node], replaced: Iterable[Value]) -> bool:
        """Whether rounding could reach a discrete result, if these values were computed without these nodes."""
        if any(value in self or (value.producer and is_sink(value.producer)) for value in replaced):
            return True
        return any(map(is_sink, matched)) and any(map(self.is_produced_by, matched))

    def changed(self, node: Node) -> None:
        if self._unvisited is not None:
            self._unvisited[(node.is_marker and node.graph.owner) or node] = None

    def released(self, value: Value) -> None:
        pass

    def _update(self) -> None:
        if self._unvisited is None:
            self._unvisited = dict.fromkeys(node for root in self._model.roots() for node in root.walk())
        while self._unvisited:
            node, _ = self._unvisited.popitem()
            if node.alive:
                self._visit(node)

    def _visit(self, node: Node) -> None:
        if node.bodies or self._model.functions:
            for target, source in self._links(node):
                self._passed_from.setdefault(target, set()).add(source)
                if target in self._marked:
                    self._mark([source])
        if deciding := self._deciding(node):
            self._mark(deciding)
        if self._marked and not self._marked.isdisjoint(node.outputs):
            self._mark(_carried(node))

    def _mark(self, values: Iterable[Value]) -> None:
        pending, expanded = list(values), set()
        while pending:
            value = pending.pop()
            if value not in self._marked and _may_be_float(value):
                self._marked.add(value)
                pending += self._passed_from.get(value, ())
                if (node := value.producer) is not None and node not in expanded:
                    expanded.add(node)
                    pending += _carried(node)

    def _links(self, node: Node) -> Iterator[tuple[Value, Value]]:
        function = self._model.callee(node)
        for body in node.bodies if function is None else [function.body]:
            for targets, sources in _interface(node, body):
                yield from ((target, source) for target, source in zip(targets, sources, strict=False) if source)


def _interface(node: Node, body: Graph) -> Iterator[tuple[Sequence[Value], Sequence[Value | None]]]:
    """Lists of values, each with the list that it takes its contents from."""
    arguments, parameters, results, states = node.inputs, body.inputs, body.outputs, 0
    if node.op == "Loop":
        arguments, parameters, results = arguments[2:], parameters[2:], results[1:]
        states = len(parameters)
    elif node.op == "Scan":
        arguments = arguments[node.opset < 9 :]
        states = len(parameters) - count if isinstance(count := node.get("num_scan_inputs"), int) else len(parameters)
    yield parameters, arguments
    yield node.outputs, results
    yield parameters[:states], results
    yield node.outputs[:states], arguments


def _deciding(node: Node) -> Sequence[Value]:
    """The operands that it turns into something discrete, if they are floats."""
    op = node.op
    if Trait.DISCRETE in node.traits:
        return node.operands
    if (expansion := _expansion_of(node)) is not None:
        inside = Sensitivity(Model(expansion.graph))
        return [
            value for value, stand_in in zip(node.inputs, expansion.inputs, strict=True) if value and stand_in in inside
        ]
    if op in _SIZING:
        return [value for value in node.inputs[_SIZING[op]] if value]
    # Between layers, quantizing is rounding like any other. Integers that the model returns are discrete results.
    casts = op in ("Cast", "CastLike") or (op == "QuantizeLinear" and node.output.is_output)
    return node.operands[:1] if casts and not node.output.dtype.is_float else ()


def _expansion_of(node: Node) -> Expansion | None:
    """For an operator whose definition is only its expansion. One that states more states these traits too."""
    if not node.domain or (definition := node.definition) is None or definition.shapes or definition.traits:
        return None
    try:
        return expand(node)
    except Skip:
        return None


def _carried(node: Node) -> Sequence[Value]:
    """The operands whose bits show in its result."""
    if not is_plain(node):
        return ()
    return node.operands[:1] if node.op == "CastLike" else () if node.op == "EyeLike" else node.operands


def _may_be_float(value: Value) -> bool:
    """So may a sequence, and a value of unknown type."""
    return not value.dtype or value.dtype.is_float
