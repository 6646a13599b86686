"""`Ops`, which stages new nodes outside the graph. Nothing changes until the engine commits them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy.typing as npt

from graphopt.builder.cse import CSETable
from graphopt.builder.settings import setting_names, setting_slots
from graphopt.builder.skip import OpsetTooOld, Skip, known
from graphopt.errors import unknown_name
from graphopt.ir import DType, Graph, Node, Tensor, Type, Value, scopes
from graphopt.ir.conformance import attribute_problem, signature_problem, typed_parameters
from graphopt.ir.dtype import DTypeLike
from graphopt.ir.operands import Input, as_values
from graphopt.ir.operator import Operator
from graphopt.ir.schema import OperatorSchema, find_schema, operators, versions

if TYPE_CHECKING:
    from graphopt.builder.signatures import OperatorBuilders
else:
    OperatorBuilders = object

Infer: TypeAlias = Callable[[Node], object]
"""Sets the facts of a new node's outputs."""


class Ops(OperatorBuilders):
    """The node builder: `op.Relu(x)` and so on for each standard operator. Each returns the node's first output.

    A setting such as `axes=[1]` becomes an attribute or an input, as the model's opset has it. An operator, a setting
    or a type that the opset lacks declines the match. If the graph already computes the same, that value is returned.
    """

    def __init__(self, graph: Graph, infer: Infer, cse: CSETable) -> None:
        self.graph = graph
        self.staged: list[Node] = []
        self._infer = infer
        self._cse = cse

    @property
    def opset(self) -> int:
        return self.graph.opset

    def constant(self, data: Tensor | npt.ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return Value.of(data, dtype)

    def node(self, op: str | Operator[..., Any], /, *inputs: Input, outputs: int = 1, **settings: Any) -> Node:
        """Stage a node with any number of outputs, or one from another domain: a definition, or `domain::Name`."""
        if isinstance(op, Operator):
            op = self._imported(op)
        domain, _, op_type = op.rpartition("::")
        slots = list(inputs)
        definition = None if versions(op) else self.graph.registry.find(op, self.graph.opsets.get(domain, 0))
        schema = definition.schema if definition else None
        if schema is not None:
            for name in () if schema.takes_any_attribute else sorted(settings.keys() - schema.attributes.keys()):
                raise unknown_name(f"attribute of {op}", name, schema.attributes)
        elif versions(op) or not domain:
            schema = self._schema(op, domain)
            settings = _place_settings(op, schema, slots, settings)
        while slots and slots[-1] is None:
            slots.pop()
        node = Node(
            self.graph, op_type, as_values(slots, schema, _known_dtype), settings, outputs=outputs, domain=domain
        )
        if schema and (problem := signature_problem(node, schema) or (definition and attribute_problem(node, schema))):
            raise (Skip if definition else OpsetTooOld)(f"the new {node.op} {problem}")
        return self._stage(node)

    def like(self, node: Node, /, *inputs: Input, **changes: Any) -> Value:
        """Copy a node, with these inputs and with changed settings (None removes one). Returns the first output."""
        return self.node(node.op, *inputs, outputs=len(node.outputs), **{**node.attributes, **changes}).output

    def body(self, function: Callable[..., Sequence[Value]], *types: Type) -> Graph:
        """Build a Scan or Loop body. `function` takes a builder and inputs of these types, and returns the outputs.

        It may read constants of its own, but no value from outside.
        """
        body = Graph("body", parent=self.graph)
        inputs = [body.add_input("", each) for each in types]
        for value, each in zip(inputs, types, strict=True):
            value.type = each
        inner = Ops(body, self._infer, CSETable())
        outputs = function(inner, *inputs)
        for node in inner.needed_for(outputs):
            body.insert(node)
        body.set_outputs(outputs)
        return body

    def needed_for(self, results: Iterable[Value]) -> list[Node]:
        """The staged nodes that some results depend on, in order."""
        return needed_nodes(self.staged, set(results))

    def _imported(self, definition: Operator[..., Any]) -> str:
        """Make the graph know an operator, and return its name."""
        if (
            definition.domain is not None
            and self.graph.registry.find(definition.op, definition.since) is not definition
        ):
            self.graph.registry = self.graph.registry.with_domains([definition.domain])
        return definition.op

    def _schema(self, op: str, domain: str) -> OperatorSchema:
        if not versions(op):
            raise unknown_name("operator", op, operators())
        schema = find_schema(op, self.graph.opsets.get(domain, 0))
        if schema is None or schema.deprecated:
            raise OpsetTooOld(f"{op} does not exist at the model's opset")
        return schema

    def _stage(self, node: Node) -> Node:
        duplicate = self._cse.find(node)
        if duplicate is not None and not any(value.omitted for value in duplicate.outputs):
            return duplicate
        for other in self.staged:
            if other.op == node.op and other.inputs == node.inputs and self._cse.agree(other, node):
                return other
        self._infer(node)
        for parameter, value in typed_parameters(node):
            if value.dtype not in parameter.dtypes:
                raise OpsetTooOld(f"{node.op} does not take {value.dtype} at the model's opset")
        self.staged.append(node)
        return node

    def _unknown_operator(self, op: str) -> Exception:
        return AttributeError(str(unknown_name("operator", op, operators())))

    if not TYPE_CHECKING:

        def __getattr__(self, op: str) -> Callable[..., Value]:
            if not versions(op):
                raise self._unknown_operator(op)
            return lambda *inputs, **settings: self.node(op, *inputs, **settings).output


def needed_nodes(staged: Sequence[Node], needed: set[Value]) -> list[Node]:
    """Those of some nodes that the needed values depend on, in order. All that they read is added to `needed`."""
    nodes = []
    for node in reversed(staged):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(scopes.reads(node))
    return nodes[::-1]


def _place_settings(op: str, schema: OperatorSchema, inputs: list[Input], settings: dict[str, Any]) -> dict[str, Any]:
    """Move the settings that this opset takes as inputs into `inputs`, and return the attributes."""
    attributes, slots = {}, setting_slots(op, schema)
    for name, content in settings.items():
        if name not in setting_names(op):
            raise unknown_name(f"attribute of {op}", name, setting_names(op))
        if content is None:
            continue
        if name in slots:
            inputs += [None] * (slots[name] + 1 - len(inputs))
            inputs[slots[name]] = content
        elif name in schema.attributes:
            attributes[name] = known(content.array, name).tolist() if isinstance(content, Value) else content
        elif not _is_default(op, name, content):
            raise OpsetTooOld(f"{op} has no {name} at the model's opset")
    return attributes


def _is_default(op: str, name: str, content: Any) -> bool:
    """Whether a setting that came with a later opset asks for what the earlier ones do anyway."""
    if name == "steps":
        return not isinstance(content, Value) and all(step == 1 for step in content)
    return any(name in schema.defaults and schema.defaults[name] == content for schema in versions(op))


def _known_dtype(value: Value) -> DType:
    return known(value.dtype or None, f"the type of {value.name!r}")
