"""Narrows int64 to int32 and double to float.

A narrow value is the wide one wrapped, or rounded. Some operators give the narrow result from narrow operands whatever
those were; the others need operands that fit. A node is narrowed if it can be, and no user needs more of its result.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from graphopt.errors import UsageError
from graphopt.ir import DType, Graph, Model, Node, Tensor, TensorType, Value
from graphopt.manager import Context, graph_pass
from graphopt.ops import Parameter, Trait, is_deterministic
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.common.edits import add_cast
from graphopt.passes.initializers.constants import remove_dead_initializers
from graphopt.passes.legalize.value_ranges import LARGEST, NARROW, PICKING, fitting_values, only_moves

_COMMUTING = {
    DType.INT64: frozenset({"Add", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Mul", "Neg", "Sub"}),
    DType.DOUBLE: frozenset({"Abs", "Max", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu"}),
}
"""Narrowing before one of these is the same as narrowing after it. So it is for moves of elements."""

_ROUNDED_ONCE = frozenset({"Add", "Div", "Mul", "Reciprocal", "Sqrt", "Sub"})
"""Computed from floats in double and rounded to float, they give the bits of the float operator."""

_CONTAINED = PICKING | {"Abs", "Ceil", "Floor", "Range", "Round", "Sign"}
_CONTAINED_INTEGERS = frozenset({"CumSum", "Div", "Mod", "ReduceSum"})
"""With `_CONTAINED`: the same in either type, if the operands and the results fit."""

_READING = frozenset({"ArgMax", "ArgMin", "Cast", "IsInf", "IsNaN", "NonZero"})
_SLICE_BOUNDS = (1, 2)


@dataclasses.dataclass
class _Group:
    """The slots of a node that must have one type."""

    dtype: DType
    inputs: list[int] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)


@graph_pass
def narrow_types(
    model: Model,
    context: Context,
    *,
    types: Sequence[DType | str] = (DType.INT64, DType.DOUBLE),
    assume_fits: bool = False,
    interface: bool = False,
) -> None:
    """Compute in int32 for int64 and in float for double, where that provably gives the same results.

    With `assume_fits`, the user vouches that integers fit and that float is precise enough. With `interface`, inputs
    and outputs that fit change their types too; otherwise each keeps its type behind a Cast.
    """
    wide = {dtype for dtype in NARROW if dtype in types or str(dtype) in types}
    if len(wide) < len(set(types)):
        raise UsageError(f"only int64 and double can be narrowed, not all of {', '.join(map(str, types))}")
    context.infer_shapes()
    if model.graph.opset < 7 or not any(v.dtype in wide for graph in model.graph.graphs() for v in graph.values()):
        return
    fitting = fitting_values(model, assume=assume_fits)
    planner = _Planner(model, wide, fitting, assume_fits)
    editor = _Editor()
    outputs = [value.dtype in wide and value in fitting for value in model.graph.outputs]
    inputs = [value for value in model.graph.inputs if value.dtype in wide and value in fitting]
    for node, groups in reversed(planner.plans.items()):
        context.count("narrow_types", editor.narrow(node, groups))
    if interface:
        context.count("narrow_types", editor.narrow_interface(model.graph, inputs, outputs))
    editor.remove_idle_casts()
    context.run(remove_dead_nodes)
    context.run(remove_dead_initializers)


def is_unavoidable(node: Node, value: Value) -> bool:
    """Whether a node's int64 or double operand or result is one that `narrow_types` leaves by policy.

    These are what ONNX fixes as int64, such as a shape, and the wide side of a Cast next to that or to the interface.
    """
    if node.op != "Cast" and Trait.MEASURING not in node.traits:
        return _is_fixed(node, value)
    if value.producer is node:
        return node.op != "Cast" or all(_is_interface(value, user) or _is_fixed(user, value) for user in value.users)
    producer = value.producer
    return _is_fixed(producer, value) if producer else value.is_input and not (value.graph and value.graph.parent)


def _is_interface(value: Value, user: Node) -> bool:
    return user.is_marker and user.graph.parent is None


def _is_fixed(node: Node, value: Value) -> bool:
    parameters = [parameter for parameter, _, other in _slots(node) if other is value]
    return value.dtype is DType.INT64 and bool(parameters) and all(p.dtypes == {DType.INT64} for p in parameters)


def _slots(node: Node) -> Iterator[tuple[Parameter, int | None, Value]]:
    """Each input with its slot, and each output with None."""
    if (schema := node.schema) is not None:
        for slot, value in enumerate(node.inputs):
            if value is not None and (parameter := schema.input(slot)):
                if (node.op, parameter.name) == ("Pad", "axes"):  # onnx's inference reads them as int64 alone
                    parameter = dataclasses.replace(parameter, dtypes=frozenset({DType.INT64}))
                yield parameter, slot, value
        for slot, value in enumerate(node.outputs):
            if parameter := schema.output(slot):
                yield parameter, None, value


class _Planner:
    """Decides from the last node to the first, since a node may be narrowed only if its users allow it."""

    def __init__(self, model: Model, wide: Collection[DType], fitting: set[Value], assume: bool) -> None:
        self._wide, self._fitting, self._assume = wide, fitting, assume
        self._read_wide = {value for graph in model.graph.graphs() for value in (*graph.outputs, *graph.pinned)}
        self._read_narrow: set[Value] = set(model.graph.outputs)
        self.plans: dict[Node, list[_Group]] = {}
        for node in reversed(list(model.graph.walk())):
            groups = [] if model.callee(node) else [group for group in self._groups(node) if self._allows(node, group)]
            narrowed = {slot for group in groups for slot in group.inputs}
            for slot, value in enumerate(node.inputs):
                if value is not None:
                    (self._read_narrow if slot in narrowed else self._read_wide).add(value)
            if groups:
                self.plans[node] = groups

    def _groups(self, node: Node) -> list[_Group]:
        if (
            not node.is_standard
            or node.domain
            or node.bodies
            or not is_deterministic(node)
            or node.op in ("BitCast", "CastLike")
        ):
            return []
        if not all(value.dtype for value in (*node.operands, *node.outputs) if value.is_wanted):
            return []
        groups: dict[str, _Group] = {}
        for parameter, slot, value in _slots(node):
            if value.dtype in self._wide and NARROW[value.dtype] in parameter.dtypes:
                group = groups.setdefault(parameter.type_name, _Group(value.dtype))
                group.outputs.append(value) if slot is None else group.inputs.append(slot)
        sets_its_type = node.op in ("Cast", "ConstantOfShape")
        return list(groups.values()) if sets_its_type or all(group.inputs for group in groups.values()) else []

    def _allows(self, node: Node, group: _Group) -> bool:
        results_fit = self._fitting.issuperset(group.outputs)
        if any(value in self._read_wide and value not in self._fitting for value in group.outputs):
            return False
        if Trait.MEASURING in node.traits or (
            group.outputs and (only_moves(node) or node.op in _COMMUTING[group.dtype])
        ):
            return True
        if node.op == "Cast" and not group.outputs and node.output.dtype is NARROW[group.dtype]:
            return True
        if not group.inputs:  # a Cast or a ConstantOfShape
            return results_fit and node.output in self._read_narrow
        clamped = _SLICE_BOUNDS if node.op == "Slice" and not group.outputs else ()
        operands = ((slot, node.inputs[slot]) for slot in group.inputs)
        if not all(value in self._fitting or (slot in clamped and value and value.ints) for slot, value in operands):
            return False
        is_integer = group.dtype is DType.INT64
        if not group.outputs:
            return self._assume or is_integer or node.op in _READING or Trait.DISCRETE in node.traits
        if not is_integer and node.op in _ROUNDED_ONCE:
            return True
        is_contained = node.op in _CONTAINED_INTEGERS if is_integer else False
        return results_fit and (
            self._assume or is_contained or (node.op in _CONTAINED and (is_integer or node.op != "Range"))
        )


class _Editor:
    """Each narrowed result is cast back for its users. Those that are narrowed in turn read past that Cast."""

    def __init__(self) -> None:
        self._narrow: dict[Value, Value] = {}
        self._casts: list[Node] = []

    def narrow(self, node: Node, groups: Sequence[_Group]) -> bool:
        graph, edits = node.graph, node.graph.edits
        for group in groups:
            for slot in group.inputs:
                self._narrow_input(node, slot, group)
            dtype = NARROW[group.dtype]
            if group.outputs and node.op == "Cast" and node.operands[0].dtype is dtype:
                self._narrow[node.output] = node.operands[0]
                continue
            if group.outputs and node.op == "Cast":
                graph.set_attributes(node, {"to": dtype})
            elif group.outputs and node.op == "ConstantOfShape":
                graph.set_attributes(node, {"value": _converted(node.get("value"))})
            for value in group.outputs:
                self._retype(value)
        if node.op == "Cast" and graph.edits != edits:
            self._casts.append(node)
        return graph.edits != edits

    def narrow_interface(self, graph: Graph, inputs: Sequence[Value], outputs: Sequence[bool]) -> int:
        """Inputs with a default, and those that are outputs too, stay."""
        chosen = [value for value in inputs if value.initializer is None and not value.is_output]
        for value in chosen:
            declared = value.declared
            self._narrow.pop(value, None)
            assert isinstance(declared, TensorType)
            self._retype(value)
            graph.set_input_type(value, dataclasses.replace(declared, dtype=value.dtype))
            for user in [user for widening in value.users for user in widening.output.users]:
                if user.op == "Cast" and user.output.dtype is value.dtype:
                    graph.set_input(user, 0, value)
                    self._casts.append(user)
        results = {old for old, fits in zip(graph.outputs, outputs, strict=True) if fits and not old.is_input}
        heirs = {old: graph.add_node("Identity", [self._narrowed(old, None)]).output for old in results}
        graph.set_outputs(heirs.get(old, old) for old in graph.outputs)
        for old, new in heirs.items():
            graph.pass_name(old, new)
            if isinstance(new.declared, TensorType):
                new.declared = dataclasses.replace(new.declared, dtype=NARROW[old.dtype])
        return len(chosen) + len(heirs)

    def remove_idle_casts(self) -> None:
        for node in self._casts:
            if node.alive and node.operands[0].dtype is node.output.dtype and not node.output.is_output:
                node.graph.replace_uses(node.output, node.operands[0])

    def _narrow_input(self, node: Node, slot: int, group: _Group) -> None:
        value = node.inputs[slot]
        assert value is not None
        if node.op == "Slice" and slot in _SLICE_BOUNDS and value.ints is not None:
            # onnxruntime gives the largest integer of either type a meaning of its own, in a backward slice.
            bounds = [
                LARGEST if bound in (LARGEST, 2**63 - 1) else max(-LARGEST - 1, min(bound, LARGEST - 1))
                for bound in value.ints
            ]
            node.graph.set_input(node, slot, Value.of(bounds, DType.INT32))
        elif value in self._narrow or not (node.op == "Cast" or Trait.MEASURING in node.traits):
            node.graph.set_input(node, slot, self._narrowed(value, node))

    def _narrowed(self, value: Value, user: Node | None) -> Value:
        if value not in self._narrow:
            home = value.graph
            assert home is not None
            if value.array is not None and value.constant is not None:
                self._narrow[value] = home.add_initializer(_converted(value.constant), value.name)
            else:
                self._narrow[value] = add_cast(home, value, NARROW[value.dtype], user and user.within(home))
        return self._narrow[value]

    def _retype(self, value: Value) -> None:
        graph, found = value.graph, value.type
        assert graph is not None and isinstance(found, TensorType)
        if value.users:
            wide = add_cast(graph, value, found.dtype, None)
            wide.contents = value.contents
            graph.replace_uses(value, wide)
            self._narrow[wide] = value
        value.type, value.declared, value.contents = TensorType(NARROW[found.dtype], found.shape), None, None


def _converted(tensor: Tensor) -> Tensor:
    with np.errstate(over="ignore"):
        return Tensor(tensor.numpy().astype(NARROW[tensor.dtype].numpy))
