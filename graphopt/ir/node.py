"""A node: one application of an operator."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphopt.errors import printable
from graphopt.ir import upward
from graphopt.ir.attributes import normalized
from graphopt.ir.notes import NO_NOTES, Notes
from graphopt.ir.registry import standard_operators
from graphopt.ir.schema import OperatorSchema, find_schema, qualified
from graphopt.ir.value import NOBODY, Value

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph
    from graphopt.ir.operator import Operator
    from graphopt.ir.traits import Trait

MARKER_DOMAIN = "graphopt.marker"
"""The domain of nodes that only hold uses, such as a graph's outputs. Iteration and saving leave them out."""

_MANY_INPUTS = 32


class Node:
    """An operator with its inputs, attributes and outputs. Only `Graph` methods change it.

    `op` is `Relu` for the default domain and `domain::Relu` for any other, so comparing it is always safe.
    A new node belongs to `graph` but touches nothing until `graph.insert` is called.
    """

    __slots__ = (
        "_attributes",
        "_bodies",
        "_graph",
        "_inputs",
        "_next",
        "_outputs",
        "_position",
        "_previous",
        "_slots",
        "attribute_notes",
        "domain",
        "name",
        "notes",
        "op",
        "op_type",
        "overload",
        "provider",
    )

    def __init__(
        self,
        graph: Graph,
        op_type: str,
        inputs: Iterable[Value | None] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int | Sequence[str] = 1,
        domain: str = "",
        name: str = "",
    ) -> None:
        self.op_type = op_type
        self.domain = domain
        self.op = qualified(domain, op_type) if domain else op_type
        self.overload = ""
        self.name = name
        self.notes = NO_NOTES
        self.attribute_notes: Mapping[str, Notes] = NOBODY
        self.provider = ""
        """The provider that placement chose for it, which is saved as metadata. Empty for the CPU."""
        self._graph = graph
        self._inputs: tuple[Value | None, ...] | list[Value | None] = tuple(inputs)
        self._slots: dict[Value | None, list[int]] | None = None
        names = ("",) * outputs if isinstance(outputs, int) else outputs
        self._outputs: tuple[Value, ...] = (Value(names[0]),) if len(names) == 1 else tuple(map(Value, names))
        for value in self._outputs:
            value._producer = self
        self._previous: Node | None = None
        self._next: Node | None = None
        self._position = 0
        self._attributes: Mapping[str, Any] = NOBODY
        self._bodies: tuple[Graph, ...] = ()
        if attributes:
            self._set_attributes(attributes)

    def _set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._attributes, self._bodies = NOBODY, ()
        if attributes:
            schema = find_schema(self.op, self.opset)
            if schema is None and (definition := self._graph._store.registry.find(self.op, self.opset)):
                schema = definition.schema
            kinds = schema.attributes if schema else NOBODY
            self._attributes = {k: normalized(v, kinds.get(k)) for k, v in attributes.items() if v is not None}
            graph_class = type(self._graph)
            for value in self._attributes.values():
                if type(value) is graph_class:
                    self._bodies += (value,)
                elif type(value) is tuple and value and type(value[0]) is graph_class:
                    self._bodies += value

    def _replace_input(self, old: Value, new: Value) -> None:
        """A node may have thousands of inputs, replaced one by one. They are then a list until someone reads them."""
        if len(self._inputs) == 1:
            self._inputs = (new,)
            return
        if len(self._inputs) < _MANY_INPUTS:
            self._inputs = tuple([new if value is old else value for value in self._inputs])
            return
        if self._slots is None:
            self._slots = {}
            for slot, value in enumerate(self._inputs):
                self._slots.setdefault(value, []).append(slot)
        if isinstance(self._inputs, tuple):
            self._inputs = list(self._inputs)
        for slot in self._slots.pop(old):
            self._inputs[slot] = new
            self._slots.setdefault(new, []).append(slot)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def alive(self) -> bool:
        """Whether the node is in a graph: inserted, and not removed."""
        return self._next is not None

    @property
    def is_marker(self) -> bool:
        return self.domain == MARKER_DOMAIN

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        """By slot, with None for an omitted optional input."""
        if type(self._inputs) is not tuple:
            self._inputs = tuple(self._inputs)
        return self._inputs

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs that are present."""
        inputs: Any = self._inputs
        return tuple(inputs if all(inputs) else filter(None, inputs))

    def input(self, slot: int) -> Value | None:
        """The input in a slot; None if it is omitted or past the end."""
        return self._inputs[slot] if slot < len(self._inputs) else None

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._outputs

    @property
    def output(self) -> Value:
        """The first output."""
        return self._outputs[0]

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The attributes that are set. `get` also knows the defaults."""
        return self._attributes

    def get(self, attribute: str, fallback: Any = None) -> Any:
        """An attribute's value, else its default at this opset, else `fallback`."""
        if attribute in self._attributes:
            return self._attributes[attribute]
        return schema.defaults.get(attribute, fallback) if (schema := self.schema) else fallback

    @property
    def bodies(self) -> tuple[Graph, ...]:
        """The subgraphs among its attributes."""
        return self._bodies

    @property
    def opset(self) -> int:
        """The version of its domain that the model imports."""
        return self._graph._store.opsets.get(self.domain, 0)

    @property
    def schema(self) -> OperatorSchema | None:
        """Its operator's signature. None for an unknown operator."""
        store = self._graph._store
        schema = find_schema(self.op, store.opsets.get(self.domain, 0))
        if schema is None and (definition := store.registry.definition_for(self)):
            return definition.schema
        return schema

    @property
    def is_standard(self) -> bool:
        """Whether its operator is one of ONNX's own, at the model's opset."""
        return find_schema(self.op, self._graph._store.opsets.get(self.domain, 0)) is not None

    @property
    def definition(self) -> Operator[..., Any] | None:
        """The `Operator` object that defines it. None for an unknown operator."""
        store = self._graph._store
        if find_schema(self.op, store.opsets.get(self.domain, 0)) is not None:
            return standard_operators()[self.op]
        return store.registry.definition_for(self)

    @property
    def traits(self) -> Collection[Trait]:
        """The traits of its operator, as in `Trait.RANDOM in node.traits`."""
        definition = standard_operators().get(self.op) or self._graph._store.registry.definition_for(self)
        return () if definition is None else definition.traits

    @property
    def position(self) -> int:
        """A key that sorts the nodes of one graph into their order. It holds until the next edit."""
        return self._position

    def precedes(self, other: Node) -> bool:
        """Whether it comes before another node of the same graph."""
        return self._position < other._position

    def within(self, graph: Graph) -> Node | None:
        """The node of `graph` that is this node, or that contains it in a subgraph."""
        node: Node | None = self
        while node is not None and node._graph is not graph:
            node = node._graph._owner
        return node

    def __str__(self) -> str:
        """How messages refer to it."""
        if self.name:
            return f"{printable(self.op)} node {self.name!r}"
        named = next((value.name for value in self._outputs if value.name), None)
        return f"{printable(self.op)} node" + (f" for {named!r}" if named else "")

    def __repr__(self) -> str:
        return f"<{self}>"

    def _repr_html_(self) -> str:
        return str(upward.call("graphopt.reporting.notebook:node_html", self))
