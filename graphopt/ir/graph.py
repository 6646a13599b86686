"""A graph, with all the methods that edit one."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from graphopt.errors import GraphError, unknown_name
from graphopt.ir import diagnostics, order, scopes, upward, wiring
from graphopt.ir.node import MARKER_DOMAIN, Node
from graphopt.ir.notes import NO_NOTES
from graphopt.ir.operands import Input, as_values
from graphopt.ir.registry import Registry
from graphopt.ir.schema import find_schema, qualified
from graphopt.ir.store import DiGraph, Observer, Store
from graphopt.ir.tensor import SparseTensor, Tensor
from graphopt.ir.types import TensorType, TypeLike, as_type
from graphopt.ir.value import Value

_VALUE_OR_NONE = frozenset({Value, type(None)})
_Named = TypeVar("_Named", Node, Value)


class Graph:
    """One scope: a main graph, a function's body, or the body of an If, Loop or Scan.

    Nodes are always in a valid order. An edit that would make a cycle, leave a use without its definition or use a
    value out of scope raises GraphError and changes nothing but, at most, that order. A method that is given a node or
    a value acts on whichever of the nested graphs holds it.
    """

    def __init__(self, name: str = "", *, parent: Graph | None = None, opsets: dict[str, int] | None = None) -> None:
        """A subgraph names its enclosing graph as `parent`, and then becomes an attribute of a node there."""
        self.name = name
        self.notes = NO_NOTES
        self._store: Store = Store(opsets) if parent is None else parent._store
        self._store.has_bodies |= parent is not None
        self._parent = parent
        self._owner: Node | None = None
        self._inputs: dict[Value, None] = {}
        self._initializers: dict[Value, None] = {}
        self._count = 0
        self._listed: list[Node] | None = None
        """The nodes, as long as their order has not changed."""
        self._end = Node(self, "Return", outputs=int(parent is not None), domain=MARKER_DOMAIN)
        self._pins: Node | None = None
        self._annotations: dict[Node, None] = {}
        order.start_ring(self._end)
        self._store.enter_node(self._end)

    # Reading

    @property
    def parent(self) -> Graph | None:
        return self._parent

    @property
    def owner(self) -> Node | None:
        """The node that has this graph as an attribute."""
        return self._owner

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each domain, shared with all nested graphs. The default domain is `""`."""
        return self._store.opsets

    @property
    def opset(self) -> int:
        """The version of the default domain."""
        return self._store.opsets.get("", 0)

    @property
    def registry(self) -> Registry:
        """Where its nodes' operators are defined, shared with all nested graphs."""
        return self._store.registry

    @registry.setter
    def registry(self, registry: Registry) -> None:
        self._store.registry = registry

    def sibling(self, opsets: Mapping[str, int], name: str = "") -> Graph:
        """A new, separate graph with the same operators, but for the domains whose versions are given."""
        graph = Graph(name, opsets={**self.opsets, **opsets})
        graph.registry = self.registry
        return graph

    @property
    def edits(self) -> int:
        """The number of edits so far, in this graph and all graphs nested with it."""
        return self._store.edits

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The graph's inputs. One that has an initializer has a default, which a caller may override."""
        return tuple(self._inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._end.operands

    @property
    def pinned(self) -> tuple[Value, ...]:
        return self._pins.operands if self._pins else ()

    @property
    def initializers(self) -> tuple[Value, ...]:
        return tuple(self._initializers)

    @property
    def nodes(self) -> list[Node]:
        """A snapshot of this scope's nodes, in order."""
        if self._listed is None:
            found, end = [], self._end
            node = end._next
            while node is not None and node is not end:
                found.append(node)
                node = node._next
            self._listed = found
        return self._listed.copy()

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Node]:
        """Walks a snapshot: nodes inserted meanwhile are not seen, and removed ones are skipped."""
        return (node for node in self.nodes if node._next is not None)

    def walk(self) -> Iterator[Node]:
        """Iterate over the nodes, including those of subgraphs. A node comes before the nodes in its subgraphs."""
        pending = [iter(self.nodes)]
        while pending:
            for node in pending[-1]:
                if node._next is not None:
                    yield node
                    if node._bodies:
                        pending += [iter(body.nodes) for body in reversed(node._bodies)]
                        break
            else:
                pending.pop()

    def graphs(self) -> list[Graph]:
        """This graph and every one nested in it, outer ones first."""
        return [self, *self._nested()] if self._store.has_bodies else [self]

    def _nested(self) -> Iterator[Graph]:
        for bodies in [node._bodies for node in self.nodes if node._bodies]:
            yield from bodies
            for body in bodies:
                yield from body._nested()

    def values(self) -> list[Value]:
        """The values that this scope defines: inputs, initializers, then node outputs."""
        stored = [value for value in self._initializers if not value._is_input]
        return [*self._inputs, *stored, *[value for node in self.nodes for value in node._outputs]]

    def value(self, name: str) -> Value:
        """Find a value by name, here or in a subgraph. If there is none, the error suggests similar names."""
        return _named("value", name, [graph.values() for graph in self.graphs()])

    def node(self, name: str) -> Node:
        """Find a node by name, here or in a subgraph. If there is none, the error suggests similar names."""
        return _named("node", name, [graph.nodes for graph in self.graphs()])

    def captures(self) -> list[Value]:
        """The values of enclosing graphs that this graph or its subgraphs read (implicit inputs)."""
        graphs = self.graphs()
        inside = set(graphs)
        annotations = (marker for graph in graphs for marker in graph._annotations)
        read = (value for node in (*self.walk(), *annotations) for value in node._inputs)
        return list({value: None for value in read if value is not None and value._graph not in inside})

    def sees(self, value: Value) -> bool:
        """Whether the value is in scope here."""
        return scopes.encloses(value._graph, self)

    def networkx(self) -> DiGraph:
        """A live, read-only view of the bipartite graph of nodes and values, across all nested graphs."""
        return self._store.view()

    @contextlib.contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        self._store.observers.append(observer)
        try:
            yield
        finally:
            self._store.observers.remove(observer)

    def __str__(self) -> str:
        from graphopt.ir.text import format_graph

        return format_graph(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} of {self._count} nodes>"

    def _repr_html_(self) -> str:
        return str(upward.call("graphopt.reporting.notebook:graph_html", self))

    # The interface

    def add_input(self, name: str, declared: TypeLike | None, default: Tensor | None = None) -> Value:
        """Append an input, of a type such as `"float32[N, 3]"`. Its facts stay unknown until shapes are inferred."""
        value, declared = Value(name), None if declared is None else as_type(declared)
        value.declared, value._is_input, value._tensor = declared, True, default
        self._inputs[value] = None
        wiring.adopt(self, value)
        return value

    def set_input_type(self, value: Value, declared: TypeLike) -> None:
        """Change an input's declared type. Inferred shapes are stale until inference runs again."""
        if not value._is_input:
            raise GraphError(f"{value.name!r} is not an input")
        value.declared = as_type(declared)
        self._store.record()

    def order_inputs(self, values: Iterable[Value]) -> None:
        """Put all the inputs in another order."""
        ordered = dict.fromkeys(values)
        if ordered.keys() != self._inputs.keys():
            raise GraphError("a new order must have each input of the graph")
        self._inputs = ordered
        self._store.record()

    def remove_input(self, value: Value) -> None:
        """Remove an unused input."""
        _require_unused(value)
        graph = self._home(value)
        if not value._is_input:
            raise GraphError(f"{value.name!r} is not an input")
        del graph._inputs[value]
        wiring.forget(graph, value)

    def freeze_input(self, value: Value) -> None:
        """Turn an input that has a default into a constant."""
        graph = self._home(value)
        if not value._is_input or value._tensor is None:
            raise GraphError(f"{value.name!r} is not an input with a default")
        del graph._inputs[value]
        value._is_input, value.declared = False, None
        self.set_initializer(value, value._tensor)

    def set_outputs(self, values: Iterable[Value]) -> None:
        """Replace the outputs. A subgraph can return only values that it defines. Saving adds missing output types."""
        self._hold(self._end, tuple(values))

    def pin(self, values: Iterable[Value]) -> None:
        """Keep values and their names as if they were outputs, for readers outside the graph such as training info."""
        if self._pins is None:
            self._pins = wiring.add_marker(self, "Pin")
        self._hold(self._pins, (*self._pins.operands, *values))

    def annotate(self, value: Value, parameters: Mapping[str, Value]) -> None:
        """Give a value its quantization parameters, which then live as long as it does."""
        graph = self._home(value)
        scopes.make_available(parameters.values(), graph._end)
        wiring.drop_annotation(value)
        value._annotation = wiring.add_marker(graph, "Annotation", {"keys": tuple(parameters)})
        graph._annotations[value._annotation] = None
        wiring.connect_inputs(value._annotation, tuple(parameters.values()))

    # Initializers

    def add_initializer(self, tensor: Tensor, name: str = "") -> Value:
        value = Value.of(tensor, name=name)
        wiring.adopt(self, value)
        return value

    def set_initializer(self, value: Value, tensor: Tensor) -> None:
        """Replace an initializer's data, for all of its users."""
        if value not in self._home(value)._initializers:
            raise GraphError(f"{value.name!r} is not an initializer")
        value._tensor, value._contents = tensor, None
        if not value._is_input:
            value.type = TensorType(tensor.dtype, tensor.shape)
        self._store.record()
        for user in value._users:
            self._store.record(user)

    def remove_initializer(self, value: Value) -> None:
        """Remove an unused initializer that is not an input."""
        _require_unused(value)
        if value._tensor is None or value._is_input:
            raise GraphError(f"{value.name!r} is not a plain initializer")
        wiring.forget(self._home(value), value)

    def move_initializer(self, value: Value) -> None:
        """Make an initializer of another scope belong to this one."""
        source = self._home(value)
        if value._tensor is None or value._is_input or value.is_output:
            raise GraphError(f"{value.name!r} is not a plain initializer")
        if not all(scopes.encloses(self, user._graph) for user in value._users):
            raise GraphError(f"{value.name!r} would be out of scope for one of its users")
        scopes.make_available(value.quantization.values(), self._end)
        del source._initializers[value]
        self._initializers[value] = None
        wiring.take_in(self, value)
        self._store.record()

    # Nodes

    def add_node(
        self,
        op_type: str,
        inputs: Iterable[Input] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int | Sequence[str] = 1,
        domain: str = "",
        name: str = "",
        before: Node | None = None,
    ) -> Node:
        """Make a node and insert it. An input may be an array or a number. `outputs` is their number or their names."""
        graph = self if before is None else before._graph
        operands = _operands(inputs, qualified(domain, op_type), graph.opsets.get(domain, 0))
        node = Node(graph, op_type, operands, attributes, outputs=outputs, domain=domain, name=name)
        diagnostics.check_operator(node)
        diagnostics.check_attributes(node, node._attributes)
        return graph.insert(node, before)

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Insert a new node, by default at the end. Producers of its inputs that come later move up ahead of it.

        Its domain is imported, if the graph lacks it.
        """
        graph = node._graph
        before = graph._end if before is None else before
        if node._next is not None or before._next is None or before._graph is not graph:
            raise GraphError(f"cannot insert {node} before {before}")
        if node._bodies:
            scopes.require_free_bodies(node, node._bodies)
        scopes.make_available(scopes.reads(node) if node._bodies else node._inputs, before)
        if node.domain and node.domain not in self._store.opsets:
            self._store.opsets[node.domain] = self.registry.newest_version(node.domain)
        inputs, node._inputs = node.inputs, ()
        order.link(node, before, graph._end)
        graph._count += 1
        graph._store.enter_node(node)
        if node._bodies:
            wiring.attach(node, node._bodies)
        wiring.connect_inputs(node, inputs)
        return node

    def _append(self, node: Node) -> None:
        """`insert` for the loader: a new standard node without bodies, whose inputs are in scope and come earlier."""
        order.link(node, self._end, self._end)
        self._count += 1
        self._store.enter_node(node)
        self._store.connect_operands(node)
        self._store.edits += 1

    def move(self, node: Node, before: Node) -> None:
        """Move a node ahead of another, in its own graph or out into an enclosing one."""
        source, target = self._home(node), before._graph
        if not scopes.encloses(target, source) or before._next is None or before is node:
            raise GraphError(f"cannot move {node} before {before}")
        if target is not source and any(value.is_output for value in node._outputs):
            raise GraphError(f"cannot move {node} out of the graph that returns its result")
        users = (user.within(target) for value in node._outputs for user in value._users)
        if any(user is not None and user.precedes(before) for user in users):
            raise GraphError(f"cannot move {node} behind one of its users")
        for value in node._outputs:
            scopes.make_available(value.quantization.values(), target._end)
        scopes.make_available(scopes.reads(node), before)
        order.unlink(node)
        order.link(node, before, target._end)
        source._count -= 1
        target._count += 1
        node._graph = target
        for value in node._outputs:
            wiring.take_in(target, value)
        for body in node._bodies:
            body._parent = target
        self._store.record(node)

    def set_inputs(self, node: Node, inputs: Iterable[Input]) -> None:
        inputs = _operands(inputs, node.op, node.opset)
        graph = self._home(node)
        if node is graph._end or node is graph._pins:
            graph._hold(node, inputs)
        elif inputs != node.inputs:
            scopes.make_available(inputs, node)
            wiring.connect_inputs(node, inputs)

    def set_input(self, node: Node, slot: int, value: Input) -> None:
        inputs: list[Input] = [*node._inputs, *[None] * (slot + 1 - len(node._inputs))]
        inputs[slot] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        self.set_inputs(node, inputs)

    def set_attributes(self, node: Node, changes: Mapping[str, Any]) -> None:
        """Set attributes; None removes one. A body that is replaced is removed."""
        graph, before = self._home(node), node._bodies
        staged = Node(graph, node.op_type, (), {**node._attributes, **changes}, outputs=0, domain=node.domain)
        diagnostics.check_attributes(staged, staged._attributes.keys() - node._attributes.keys())
        added = [body for body in staged._bodies if body not in before]
        scopes.require_free_bodies(node, added)
        scopes.make_available([value for body in added for value in body.captures()], node)
        node._attributes, node._bodies = staged._attributes, staged._bodies
        wiring.attach(node, added)
        for body in before:
            if body not in node._bodies:
                wiring.dismantle(body)
        self._store.record(node)

    def add_output(self, node: Node | Value, name: str = "") -> Value:
        """Give a node one more output. Given a value, make that one more output of this graph, under `name` if any."""
        if isinstance(node, Value):
            return self._return(node, name)
        value = Value(name)
        value._producer = node
        wiring.adopt(self._home(node), value)
        self._store.connect(node, value)
        node._outputs += (value,)
        self._store.record(node)
        return value

    def _return(self, value: Value, name: str) -> Value:
        if name in (other.name for other in (*self._inputs, *self.outputs) if other is not value):
            raise GraphError(f"the graph already has an input or output {name!r}")
        if (value._is_input or value.is_output) and name not in ("", value.name):
            value = self.add_node("Identity", [value]).output
        if value not in self.outputs:
            self.set_outputs([*self.outputs, value])
        value.name = name or value.name
        return value

    def remove_outputs(self, node: Node, values: Collection[Value]) -> None:
        """Drop unused outputs of a node. Later ones move up a slot."""
        graph = self._home(node)
        for value in values:
            _require_unused(value)
            if value._producer is not node:
                raise GraphError(f"{value.name!r} is not an output of {node}")
        node._outputs = tuple(value for value in node._outputs if value not in values)
        for value in dict.fromkeys(values):
            self._store.disconnect(node, value)
            wiring.forget(graph, value)
        self._store.record(node)

    def remove(self, node: Node) -> None:
        """Remove a node whose outputs are unused, along with its bodies."""
        graph = self._home(node)
        if node.domain == MARKER_DOMAIN:
            raise GraphError(f"cannot remove {node}")
        for value in node._outputs:
            if value._users:
                _require_unused(value)
        for body in node._bodies:
            wiring.dismantle(body)
        order.unlink(node)
        graph._count -= 1
        wiring.leave(node)

    # Uses

    def can_take_over(self, old: Value, new: Value) -> bool:
        """Whether `new` can replace `old` everywhere without an Identity node to keep an output's name or scope."""
        graph, users = old._graph, old._users
        if graph is None or not (graph._end in users or graph._pins in users):
            return True
        if new.is_output or new._is_input or new.mutable or isinstance(new._tensor, SparseTensor):
            return False
        return new._graph is graph or new._graph is None

    def replace_uses(self, old: Value, new: Value) -> None:
        """Replace all uses of `old` with `new`, except in the node that produces `new`.

        An output keeps its name and declared type: `new` takes them over, through an Identity if it has to.
        """
        graph = self._home(old)
        if old is new:
            return
        producer, users = new._producer, list(old._users)
        if producer is not None and producer in old._users:
            users.remove(producer)
        for user in users:
            if not (producer and new._graph is user._graph and producer._position < user._position):
                scopes.make_available((new,), user)
        returned = graph._end in old._users or graph._pins in old._users
        if returned and (old._is_input or old.mutable):
            raise GraphError(f"{old.name!r} is both an input and an output, so nothing can take its name")
        if new._graph is None and users:
            wiring.adopt(graph, new)
        heir = new
        if returned:
            heir = new if self.can_take_over(old, new) else graph.add_node("Identity", [new]).output
            heir.type = new.type or old.type
            self.pass_name(old, heir)
        for user in users:
            wiring.redirect(user, old, heir if user is graph._end or user is graph._pins else new)

    def supersede(self, old: Value, new: Value) -> None:
        """Like `replace_uses`, and `new` also takes the name of `old`."""
        returned = old.is_output
        self.replace_uses(old, new)
        if not returned:
            self.pass_name(old, new)

    def pass_name(self, old: Value, new: Value) -> None:
        """Move a value's name, declared type, notes and annotation to the value that replaces it."""
        new.name, new.declared, new.notes = old.name, old.declared, old.notes
        old.name, old.declared = "", None
        if old._annotation is not None and new._graph is old._graph:
            wiring.drop_annotation(new)
            new._annotation, old._annotation = old._annotation, None

    # Checks that several edits share

    def _home(self, item: Node | Value) -> Graph:
        if item._graph is None or item not in self._store._node:
            raise GraphError(f"{item!r} is not in this graph")
        return item._graph

    def _hold(self, marker: Node, values: tuple[Value | None, ...]) -> None:
        for value in values:
            if not isinstance(value, Value):
                raise GraphError(f"an output is a Value, such as graph.value(name) or node.output, not {value!r}")
            if value._graph is not self and not scopes.is_new_constant(value):
                raise GraphError(f"graph {self.name!r} cannot return {value!r}, which it does not define")
        wiring.connect_inputs(marker, values)


def _operands(inputs: Iterable[Input], op: str, opset: int) -> tuple[Value | None, ...]:
    if isinstance(inputs, Value):
        raise GraphError(f"the inputs of {op} are a list, as in [x]")
    given = tuple(inputs)
    if _VALUE_OR_NONE.issuperset(map(type, given)):
        return given  # type: ignore[return-value]
    return tuple(as_values(given, find_schema(op, opset)))


def _named(kind: str, name: str, scopes: Sequence[Sequence[_Named]]) -> _Named:
    for items in scopes:
        if found := [item for item in items if item.name == name and name]:
            if len(found) > 1:
                raise GraphError(f"{len(found)} {kind}s are named {name!r}")
            return found[0]
    names = dict.fromkeys(item.name for items in scopes for item in items if item.name)
    raise GraphError(str(unknown_name(kind, name, names)))


def _require_unused(value: Value) -> None:
    if value._users:
        user = next(iter(value._users))
        raise GraphError(f"{value.name!r} is still " + ("an output" if value.is_output else f"used by {user}"))
