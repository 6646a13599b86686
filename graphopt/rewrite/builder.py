"""`Ops`, which builds a replacement aside. Nothing reaches the graph until the engine commits it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from graphopt.errors import unknown_name
from graphopt.ir import Array, DType, Graph, Node, Tensor, Value
from graphopt.ir.check import signature_problem
from graphopt.ir.schema import Schema, find_schema, operators, versions
from graphopt.rewrite.portability import typed_parameters
from graphopt.rewrite.settings import setting_names, setting_slots
from graphopt.rewrite.skip import Skip, known, require
from graphopt.rewrite.twins import Twins
from graphopt.shapes import Inference

if TYPE_CHECKING:
    from graphopt.rewrite.signatures import OperatorBuilders
else:
    OperatorBuilders = object

Input: TypeAlias = Value | Tensor | Array | np.generic | float | Sequence[float] | None
"""An array keeps its type. Plain numbers take the type that the operator's other inputs imply, or else int64."""


class Ops(OperatorBuilders):
    """`op.Relu(x)` and the like exist for every standard operator, and return the new node's first output.

    A setting such as `axes=[1]` becomes an attribute or an input, as the model's opset has it. An operator, a setting
    or a type that the opset lacks declines the match. If the graph already computes the same, that value is returned.
    """

    def __init__(self, graph: Graph, inference: Inference, twins: Twins) -> None:
        self.graph = graph
        self.staged: list[Node] = []
        self._inference = inference
        self._twins = twins

    @property
    def opset(self) -> int:
        return self.graph.opset

    def constant(self, data: Tensor | npt.ArrayLike, dtype: DType | None = None) -> Value:
        return Value.of(data, dtype)

    def node(self, op: str, /, *inputs: Input, outputs: int = 1, **settings: Any) -> Node:
        """Stage a node with any number of outputs, or one from another domain, written `domain::Name`."""
        domain, _, op_type = op.rpartition("::")
        slots = list(inputs)
        schema = None
        if versions(op) or not domain:
            schema = self._schema(op, domain)
            settings = _place_settings(op, schema, slots, settings)
        while slots and slots[-1] is None:
            slots.pop()
        return self._stage(Node(self.graph, op_type, _values(slots, schema), settings, outputs=outputs, domain=domain))

    def like(self, node: Node, /, *inputs: Input, **changes: Any) -> Value:
        """A node with the operator and attributes of another, but these inputs and changed settings (None removes)."""
        return self.node(node.op, *inputs, outputs=len(node.outputs), **{**node.attributes, **changes}).output

    def _schema(self, op: str, domain: str) -> Schema:
        if not versions(op):
            raise unknown_name("operator", op, operators())
        schema = find_schema(op, self.graph.opsets.get(domain, 0))
        if schema is None or schema.deprecated:
            raise Skip(f"{op} does not exist at the model's opset")
        return schema

    def _stage(self, node: Node) -> Node:
        if problem := signature_problem(node):
            raise Skip(f"the new {node.op} {problem}")
        twin = self._twins.find(node)
        if twin is not None and not any(value.omitted for value in twin.outputs):
            return twin
        for other in self.staged:
            if other.op == node.op and other.inputs == node.inputs and self._twins.agree(other, node):
                return other
        self._inference.infer(node)
        for parameter, value in typed_parameters(node):
            if value.dtype not in parameter.dtypes:
                raise Skip(f"{node.op} does not take {value.dtype} at the model's opset")
        self.staged.append(node)
        return node

    if not TYPE_CHECKING:

        def __getattr__(self, op: str) -> Callable[..., Value]:
            if not versions(op):
                raise AttributeError(str(unknown_name("operator", op, operators())))
            return lambda *inputs, **settings: self.node(op, *inputs, **settings).output


def _place_settings(op: str, schema: Schema, inputs: list[Input], settings: dict[str, Any]) -> dict[str, Any]:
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
        else:
            require(_is_default(op, name, content), f"{op} has no {name} at the model's opset")
    return attributes


def _is_default(op: str, name: str, content: Any) -> bool:
    """Whether a setting that came with a later opset asks for what the earlier ones do anyway."""
    if name == "steps":
        return not isinstance(content, Value) and all(step == 1 for step in content)
    return any(name in schema.defaults and schema.defaults[name] == content for schema in versions(op))


def _values(inputs: list[Input], schema: Schema | None) -> list[Value | None]:
    values: list[Value | None] = []
    for slot, item in enumerate(inputs):
        if item is None or isinstance(item, Value):
            values.append(item)
        elif isinstance(item, Tensor | np.ndarray | np.generic):
            values.append(Value.of(item))
        else:
            values.append(Value.of(item, _implied_type(slot, inputs, schema)))
    return values


def _implied_type(slot: int, inputs: list[Input], schema: Schema | None) -> DType | None:
    parameter = schema.input(slot) if schema else None
    if schema is None or parameter is None:
        return None
    for other_slot, other in enumerate(inputs):
        sibling = schema.input(other_slot)
        if isinstance(other, Value) and sibling and sibling.type_name == parameter.type_name:
            return known(other.dtype or None, f"the type of {other.name!r}")
    if len(parameter.dtypes) == 1:
        return next(iter(parameter.dtypes))
    integers = np.asarray(inputs[slot]).dtype.kind != "f" or not np.size(np.asarray(inputs[slot]))
    return DType.INT64 if integers and DType.INT64 in parameter.dtypes else DType.FLOAT
