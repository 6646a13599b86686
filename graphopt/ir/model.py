"""A model: the main graph, its functions, and what the file says about them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from graphopt.errors import UsageError
from graphopt.ir import upward
from graphopt.ir.clone import clone_graph
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.notes import NO_NOTES, Notes
from graphopt.ir.registry import Registry
from graphopt.ir.schema import qualified

if TYPE_CHECKING:
    from graphopt.builder.ops import Ops
    from graphopt.ir.protos import ModelProto

FunctionKey: TypeAlias = tuple[str, str, str]
"""Domain, name and overload."""


@dataclass(eq=False)
class Function:
    """A model-local function. Its body is a graph with opsets of its own, whose attributes may be AttributeRefs."""

    domain: str
    name: str
    body: Graph
    overload: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    """Each attribute's default, or None if it has none."""

    @property
    def op(self) -> str:
        """The `op` of the nodes that call it."""
        return qualified(self.domain, self.name)

    @property
    def key(self) -> FunctionKey:
        return self.domain, self.name, self.overload


@dataclass(frozen=True, slots=True)
class Origin:
    """The files that a model was loaded from."""

    path: Path
    data_files: tuple[Path, ...]
    nbytes: int
    """The size of all of them together, at that time."""


@dataclass(eq=False, repr=False)
class Model:
    graph: Graph
    ir_version: int = 10
    functions: dict[FunctionKey, Function] = field(default_factory=dict)
    producer_name: str = ""
    producer_version: str = ""
    domain: str = ""
    model_version: int = 0
    notes: Notes = NO_NOTES
    training: tuple[bytes, ...] = ()
    """Serialized TrainingInfoProtos. What they read of the main graph is pinned there."""
    origin: Origin | None = None
    untyped_outputs: frozenset[str] = frozenset()
    """The outputs that its file declares without a type. Saving leaves them so, and declares any other."""

    @property
    def opsets(self) -> dict[str, int]:
        return self.graph.opsets

    @property
    def registry(self) -> Registry:
        """Where the operators of its nodes are defined."""
        return self.graph.registry

    @registry.setter
    def registry(self, registry: Registry) -> None:
        if not isinstance(registry, Registry):
            raise UsageError(f"a registry is a graphopt.ops.Registry, as in Registry([domain]), not {registry!r}")
        for root in self.roots():
            root.registry = registry

    def roots(self) -> list[Graph]:
        """The main graph, then the body of each function."""
        return [self.graph, *(function.body for function in self.functions.values())]

    def graphs(self) -> list[Graph]:
        """The roots, each followed by every graph that is nested in it."""
        return [graph for root in self.roots() for graph in root.graphs()]

    def callee(self, node: Node) -> Function | None:
        """The local function that a node calls."""
        return self.functions.get((node.domain, node.op_type, node.overload))

    def copy(self) -> Model:
        """An independent model that shares this one's weights."""
        functions = {
            key: replace(function, body=clone_graph(function.body), attributes=dict(function.attributes))
            for key, function in self.functions.items()
        }
        return replace(self, graph=clone_graph(self.graph), functions=functions)

    def check(self) -> None:
        """Raise GraphError if the structure is broken."""
        from graphopt.ir.check import check_graph

        for graph in self.roots():
            check_graph(graph)

    def to_proto(self) -> ModelProto:
        """A new ModelProto that holds all of this model's data."""
        proto: ModelProto = upward.call("graphopt.io.encoding:to_proto", self)
        return proto

    def builder(self, graph: Graph | None = None) -> Ops:
        """A builder whose `op.Relu(x)` and the like add nodes at the end of the main graph, or of a body.

        Each result has its type at once. A wrong operator, attribute, type or shape raises GraphError.
        """
        builder: Ops = upward.call("graphopt.surgery.building:GraphBuilder", self, graph)
        return builder

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple(upward.call("graphopt.io.pickling:reduce_model", self))

    def _repr_html_(self) -> str:
        return str(upward.call("graphopt.reporting.notebook:model_html", self))

    def __deepcopy__(self, memo: object) -> Model:
        return self.copy()

    __copy__ = copy

    def __str__(self) -> str:
        from graphopt.ir.text import format_model

        return format_model(self)

    def __repr__(self) -> str:
        return f"<Model {self.graph.name!r} of {sum(1 for _ in self.graph.walk())} nodes>"
