"""A claim (a proof obligation): two small models that must be equal if a rewrite is correct."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from graphopt.builder.cse import contents_key
from graphopt.ir import Dim, DType, Graph, Model, Node, Shape, Tensor, TensorType, Value
from graphopt.ir.attributes import attribute_key
from graphopt.ir.dims import Symbol, symbols_of
from graphopt.ir.traits import Trait, is_random
from graphopt.ir.value import WITH_CONTENTS
from graphopt.shapes.integers import limits
from graphopt.testing.validation.history import ModelSnapshot, NodeSnapshot, Operand, ValueFacts

Opens: TypeAlias = Callable[[Value, NodeSnapshot, NodeSnapshot | None], bool]
"""Whether to compute a value, given its own record and its reader's, rather than make an input of it."""


class Excerpt:
    """Builds the part of a state that computes some values, as a graph. What is not opened becomes an input."""

    def __init__(self, state: ModelSnapshot, opens: Opens, old_nodes: Container[Node] = ()) -> None:
        self._state, self._opens, self._old_nodes = state, opens, old_nodes
        self.graph = Graph("rewrite", opsets=dict(state.opsets))
        self.graph.registry = state.registry
        self.inputs: dict[Value, Value] = {}
        self.copies: dict[Value, Value] = {}
        """Of the values that are computed."""
        self._scopes: dict[Graph, Graph] = {}
        self._constants: dict[Tensor, Value] = {}

    def model(self, outputs: Sequence[Operand]) -> Model:
        self._return(self.graph, [self._compute(output) for output in outputs])
        return Model(self.graph, functions=dict(self._state.functions))

    def _compute(self, root: Operand) -> Value:
        pending = [(record, False) for record in [self._opened(root, None)] if record]
        while pending:
            record, is_ready = pending.pop()
            if record.outputs[0] in self.copies:
                continue
            if is_ready:
                self._add(record)
                continue
            pending.append((record, True))
            for source, body in record.bodies.items():
                scope = self._scopes[source] = Graph(source.name, parent=self._scope_of(record))
                self.copies.update({value: scope.add_input(value.name, value.declared) for value in body.inputs})
            pending += [(other, False) for read in record.reads[::-1] if (other := self._opened(read, record))]
        return self._value(root, None)

    def _opened(self, operand: Operand | None, reader: NodeSnapshot | None) -> NodeSnapshot | None:
        record = self._state.record_for(operand)
        if record is None or not isinstance(operand, Value):
            return None
        return record if record.graph in self._scopes or self._opens(operand, record, reader) else None

    def _scope_of(self, record: NodeSnapshot) -> Graph:
        return self._scopes.get(record.graph, self.graph)

    def _value(self, operand: Operand, reader: NodeSnapshot | None) -> Value:
        if isinstance(operand, Tensor):
            if operand not in self._constants:
                self._constants[operand] = self.graph.add_initializer(operand, f"constant{len(self._constants)}")
            return self._constants[operand]
        if operand in self.copies and (operand.producer is None or self._opened(operand, reader)):
            return self.copies[operand]
        if operand not in self.inputs:
            self.inputs[operand] = self.graph.add_input(operand.name, None)
        return self.inputs[operand]

    def _add(self, record: NodeSnapshot) -> None:
        def copied(content: Any) -> Any:
            if isinstance(content, Graph):
                return self._scopes[content]
            return tuple(map(copied, content)) if type(content) is tuple else content

        for source, body in record.bodies.items():
            self._return(self._scopes[source], [self._value(output, record) for output in body.outputs])
        scope, node = self._scope_of(record), record.node
        inputs = [self._value(item, record) if item else None for item in record.inputs]
        attributes = {name: copied(content) for name, content in record.attributes.items()}
        names = [value.name for value in record.outputs]
        if (
            node.alive
            and node in self._old_nodes
            and is_random(node)
            and node.schema
            and "seed" in node.schema.attributes
        ):
            attributes.setdefault("seed", 1 + zlib.crc32(ascii(names).encode()) % (1 << 20))  # a draw of its own
        copy = Node(scope, node.op_type, inputs, attributes, outputs=names, domain=node.domain, name=node.name)
        copy.overload = node.overload
        for old, new, wanted in zip(record.outputs, copy.outputs, record.wanted, strict=True):
            self.copies[old], new.omitted = new, old.omitted and not wanted
        scope.insert(copy)

    @staticmethod
    def _return(graph: Graph, values: Iterable[Value]) -> None:
        outputs: dict[Value, None] = {}
        for value in values:
            is_own = value.graph is graph and value.producer is not None and value not in outputs
            outputs[value if is_own else graph.add_node("Identity", [value]).output] = None
        graph.set_outputs(outputs)


class Input(NamedTuple):
    """What a claim assumes about one of its inputs."""

    dtype: DType
    shape: Shape | None
    contents: tuple[Dim, ...] | None
    """None for data, which may hold anything."""
    is_read: bool
    """False if nothing but its shape is read."""

    @property
    def is_data(self) -> bool:
        return self.is_read and self.contents is None


@dataclass
class Claim:
    """Wherever `before` runs on inputs that fit their facts, `after` runs and gives the same."""

    before: Model
    after: Model
    inputs: Mapping[str, Input]
    facts: Mapping[Value, ValueFacts]
    """Of the values that `before` computes. Feeds that contradict them occur in no run of the whole model."""

    @staticmethod
    def between(
        before: Excerpt,
        after: Excerpt,
        pairs: Sequence[tuple[Operand, Operand]],
        facts_of: Callable[[Value], ValueFacts],
        aliases: Mapping[Value, Value],
    ) -> Claim:
        """`aliases` gives the old value that a new one stands for."""
        first, second = before.model([old for old, _ in pairs]), after.model([new for _, new in pairs])
        copies: dict[Value, list[Value]] = {}
        for value, copy in before.inputs.items():
            copies[value] = [copy]
        for value, copy in after.inputs.items():
            copies.setdefault(aliases.get(value, value), []).append(copy)
        known = {value: facts_of(value) for value in copies}
        mentions = [dim for facts in known.values() for dim in _dims(facts)]
        inputs: dict[str, Input] = {}
        for value, group in copies.items():
            name = next(filter(None, (copy.name for copy in group)), "input")
            while name in inputs:
                name += "_"
            for copy in group:
                copy.name, copy.declared = name, known[value].type
            inputs[name] = _as_input(known[value], group, mentions)
        for model in (first, second):
            _name_values(model, set(inputs))
        facts = {copy: facts_of(value) for value, copy in before.copies.items() if copy.graph is first.graph}
        return Claim(first, second, inputs, facts)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return [*self.before.graph.walk(), *self.after.graph.walk()]

    @functools.cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return symbols_of(dim for item in self.inputs.values() for dim in (*(item.shape or ()), *(item.contents or ())))

    @functools.cached_property
    def constants(self) -> list[Tensor]:
        graphs = self.before.graph, self.after.graph
        return list({value.initializer: None for graph in graphs for value in graph.initializers if value.initializer})

    @functools.cached_property
    def has_floats(self) -> bool:
        """Whether an input, a constant or a computed value is, or may be, anything but integers and booleans."""
        types = [item.dtype for item in self.inputs.values() if item.is_read]
        types += [tensor.dtype for tensor in self.constants]
        types += [
            facts.type.dtype if isinstance(facts.type, TensorType) else DType.UNDEFINED for facts in self.facts.values()
        ]
        return not WITH_CONTENTS.issuperset(types)

    @functools.cached_property
    def sizing_data(self) -> set[str]:
        """The inputs of unknown contents from which a result's size, or a trip count, is computed."""
        pending = [value for node in self.nodes for slot in _sizing_slots(node) if (value := node.input(slot))]
        seen = set(pending)
        while pending:
            node = pending.pop().producer
            if node is not None and Trait.MEASURING not in node.traits:
                reads = {*node.operands, *(value for body in node.bodies for value in body.outputs)}
                pending += reads - seen
                seen |= reads
        return {name for name, item in self.inputs.items() if item.is_data} & {value.name for value in seen}

    def has(self, *traits: Trait) -> bool:
        return any(trait in node.traits for node in self.nodes for trait in traits)

    def key(self) -> Hashable | None:
        """Equal for claims that differ only in names. None if it would keep a weight alive, or need a function."""
        if self.before.functions or any(tensor.size > _KEYED_ELEMENTS for tensor in self.constants):
            return None
        slots = {name: slot for slot, name in enumerate(self.inputs)}
        sides = [_graph_key(model.graph, slots, {}) for model in (self.before, self.after)]
        return tuple(self.inputs.values()), *sides


_KEYED_ELEMENTS = 1 << 14


def _sizing_slots(node: Node) -> tuple[int, ...]:
    if node.op == "Loop":
        return (0,)
    definition = node.definition
    return (*definition.size_inputs, *definition.factor_inputs) if definition else ()


def _graph_key(graph: Graph, slots: Mapping[str, int], keys: dict[Value, Hashable]) -> Hashable:
    def setting(content: Any) -> Hashable:
        return _graph_key(content, slots, keys) if isinstance(content, Graph) else attribute_key(content)

    for value in graph.inputs:
        keys[value] = len(keys) if graph.parent else ("input", slots[value.name])
    for value in graph.initializers:
        keys[value] = value.initializer and (contents_key(value.initializer) or attribute_key(value.initializer))
    nodes = []
    for node in graph:
        settings = frozenset((name, setting(content)) for name, content in node.attributes.items())
        wanted = tuple(value.is_wanted for value in node.outputs)
        nodes.append((node.op, node.opset, tuple(value and keys[value] for value in node.inputs), settings, wanted))
        for value in node.outputs:
            keys[value] = len(keys)
    return len(graph.inputs), tuple(nodes), tuple(keys[value] for value in graph.outputs)


def _dims(facts: ValueFacts) -> list[Symbol]:
    shape = facts.type.shape if isinstance(facts.type, TensorType) else None
    return [symbol for dim in (*(shape or ()), *(facts.contents or ())) for symbol in symbols_of([dim])]


def _as_input(facts: ValueFacts, copies: Sequence[Value], mentions: list[Symbol]) -> Input:
    if not isinstance(facts.type, TensorType):
        return Input(DType.UNDEFINED, None, None, True)
    dtype, contents = facts.type.dtype, facts.contents
    is_read = any(Trait.MEASURING not in user.traits for copy in copies for user in copy.users)
    # Inference gives a symbol to each unknown element of a short tensor, which says nothing about it.
    is_anything = contents and all(
        isinstance(item, Symbol) and (item.lower, item.upper) == limits(dtype) and mentions.count(item) == 1
        for item in contents
    )
    if dtype is DType.BOOL and contents and len(contents) == 1 and (symbols := symbols_of(contents)):
        # Sampled sizes would hardly ever meet a condition such as `rate == 16000`.
        is_anything = all(mentions.count(symbol) == 1 for symbol in symbols)
    return Input(dtype, facts.type.shape, None if is_anything or not is_read else contents, is_read)


def _name_values(model: Model, taken: set[str]) -> None:
    for slot, value in enumerate(model.graph.outputs):
        value.name = value.name or f"result{slot}"
    for value in (value for graph in model.graph.graphs() for value in graph.values()):
        if not (value.is_input and value.graph is model.graph):
            while not value.name or value.name in taken:
                value.name = f"{value.name or 'value'}_{len(taken)}"
            taken.add(value.name)
