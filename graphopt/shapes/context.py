"""`ShapeContext`: the interface between a shape rule and the running inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphopt.ir import Dim, Expr, Graph, Node, Shape, Type, Value
from graphopt.ir.dims import MAX_SIZE, Symbol, broadcast, may_equal, unknown
from graphopt.ir.dims.expr import key_of, weight_of
from graphopt.shapes.constraints import Constraints, Permit

Sizes: TypeAlias = Sequence[Dim | None]
"""A shape or contents as a rule gives them: None is a number about which nothing is known."""


class Unknown(Exception):
    """A rule lacks a fact that it needs."""


class Contradiction(Exception):
    """The node fails whenever it is run."""


def simpler(a: Dim, b: Dim) -> Dim:
    """The better of two expressions for one number."""
    return a if a == b else min(a, b, key=lambda dim: (weight_of(dim), key_of(dim)))


def graph_of(value: Value) -> Graph | None:
    """The graph that a value is in, or is staged for."""
    return value.producer.graph if value.producer else value.graph


class ShapeContext:
    """Lets a shape rule state constraints on sizes, and create symbols for unknown ones."""

    def __init__(self) -> None:
        self.constraints = Constraints()
        self.permit: Permit | None = None
        """What may be learned from the current node; None if it is not sure to run."""
        self.revising = False
        """Whether the facts that outputs already have are valid, and are to be built on."""
        self.disagrees_with_onnx = False
        """Whether onnx's inference would object to some node, or give it another shape, if it knew as much."""
        self.disputed: set[Node] = set()
        """The nodes to which onnx's inference gives another shape than runtimes do."""
        self.symbols_asked = 0
        self._minted: dict[tuple[Value, object], Symbol] = {}
        self._homes: dict[int, Graph] = {}

    def dispute(self, node: Node) -> None:
        """onnx's inference and the runtimes disagree on a size of this node.

        A result must satisfy both, so the rule should give that size as unknown: then no rewrite relies on it.
        """
        self.disagrees_with_onnx = True
        self.disputed.add(node)

    def same(self, a: Dim, b: Dim) -> Dim:
        """State that the node needs two sizes to be equal. Returns the simpler of the two."""
        if a is b or a == b:
            return a
        if not may_equal(a, b):
            raise Contradiction
        if self.permit:
            self.constraints.require("==", a, b, self.permit)
        return simpler(a, b)

    def at_least(self, dim: Dim, least: Dim) -> None:
        """State that the node needs `dim >= least`."""
        gap = dim - least
        if not isinstance(gap, Expr):
            if gap < 0:
                raise Contradiction
        elif gap.lower < 0 and self.permit:
            self.constraints.require(">=", gap, 0, self.permit)

    def cancels(self, dim: Dim) -> None:
        """The standard forbids a size to be 0, but onnxruntime lets it pass.

        It may then be cancelled from both sides of an equation, but gets no lower bound: an empty batch keeps working.
        """
        if isinstance(dim, Expr) and self.permit:
            self.constraints.require("cancels", dim, 0, self.permit)

    def broadcast(self, a: Shape, b: Shape) -> Shape:
        """State that the node needs two shapes to broadcast. Returns the broadcast shape."""
        if len(a) < len(b):
            a, b = b, a
        extra = len(a) - len(b)
        if a[extra:] == b:
            return a
        return a[:extra] + tuple(map(self._broadcast_dims, a[extra:], b))

    def _broadcast_dims(self, a: Dim, b: Dim) -> Dim:
        if a is b or b == 1 or a == b:
            return a
        if a == 1:
            return b
        if not isinstance(a, Expr) and not isinstance(b, Expr):
            raise Contradiction
        if self.permit:
            self.constraints.require("broadcasts", a, b, self.permit)
        return broadcast(a, b)

    def size(self, value: Value, axis: int, upper: int = MAX_SIZE) -> Dim:
        """A symbol for one axis of an output, whose size depends on the data."""
        if self.revising and (shape := value.shape) is not None and axis < len(shape):
            return shape[axis]
        return self.symbol(value, axis, 0, upper) if upper else 0

    def symbol(self, value: Value, place: object, lower: int = 0, upper: int = MAX_SIZE, name: str = "") -> Dim:
        """The symbol for an unknown number at some place in a value. Each pass over a model gets the same one."""
        self.symbols_asked += 1
        symbol = None if self.revising else self._minted.get((value, place))
        if symbol is None or symbol.lower > lower or symbol.upper < min(upper, MAX_SIZE):  # a guess was widened
            symbol = unknown(name or f"u{len(self._homes)}", lower, min(upper, MAX_SIZE))
            self._minted[value, place] = symbol
            if (home := graph_of(value)) is not None:
                self._homes[symbol.key[1]] = home
        return self.constraints.resolve(symbol)

    def stands_for(self, dim: Dim, value: Value, place: object) -> bool:
        """Whether a dimension is merely the symbol that was created for this place."""
        symbol = self._minted.get((value, place))
        return symbol is not None and isinstance(dim, Symbol) and dim.key[1] == symbol.key[1]

    def home(self, symbol: Symbol) -> Graph | None:
        """The graph in each run of which the symbol has one value."""
        return self._homes.get(symbol.key[1])


ShapeRule: TypeAlias = Callable[[Node, ShapeContext], "Sizes | None"]
"""It gives the shape that all outputs of a node have."""
ShapesRule: TypeAlias = Callable[[Node, ShapeContext], Sequence["Sizes | None"]]
"""It gives the shape of each output."""
TypesRule: TypeAlias = Callable[[Node, ShapeContext], Sequence["Type | None"]]
"""It gives the whole type of each output. A named dimension in it is an unknown one."""
ContentsRule: TypeAlias = Callable[[Node], "Sizes | None"]
"""It gives the elements of all outputs in a row. It runs once their shapes are known."""
