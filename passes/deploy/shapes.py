"""Changes the shapes of a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from numbers import Integral

import numpy as np

from graphopt.errors import UsageError, unknown_name
from graphopt.ir import Dim, Expr, Graph, Model, Node, TensorType, Value, dims
from graphopt.manager import Context, graph_pass
from graphopt.passes.deploy.dynamic_axes import make_axes_dynamic
from graphopt.passes.deploy.interface import find_input
from graphopt.passes.shapes import settle_disputed_sizes
from graphopt.shapes import Declarer, Inference

Size = int | str | None
"""A number, a name for a dynamic size, or None or -1 for a dynamic size that keeps the name it has."""


@graph_pass
def set_input_shapes(
    model: Model,
    context: Context,
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    sizes: Mapping[str, int] | None = None,
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Give inputs other shapes: whole `shapes` by input, `sizes` by a dimension's name, or `dynamic` names by axis.

    Where a fixed size changes or becomes dynamic, the constants that froze it are rewritten and the result is tried
    at a second size.
    """
    _require_mapping(shapes, '{"x": [1, 3]}')
    _require_mapping(sizes, '{"batch": 1}')
    _require_mapping(dynamic, '{"x": {0: "batch"}}')
    graph = model.graph
    wanted = _wanted_shapes(graph, shapes or {}, sizes or {}, dynamic or {})
    frozen = {
        (value, axis): new
        for value, shape in wanted.items()
        for axis, (old, new) in enumerate(zip(_declared_shape(value) or (), shape, strict=False))
        if _is_fixed(old) and old != new
    }
    _carry_names_to_outputs(graph, wanted)
    if frozen:
        make_axes_dynamic(model, context, frozen)
    for value, shape in wanted.items():
        assert isinstance(value.declared, TensorType)
        graph.set_input_type(value, replace(value.declared, shape=tuple(shape)))
    context.run(settle_disputed_sizes)
    context.infer_shapes()
    declarer = Declarer(graph)
    for value in graph.outputs:
        value.declared = value.declared if value.is_input else declarer.declare(value)


def _require_mapping(given: object, example: str) -> None:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"expected a dict, as in {example}, not {given!r}")


def _declared_shape(value: Value) -> tuple[Dim, ...] | None:
    return value.declared.shape if isinstance(value.declared, TensorType) else None


def _is_fixed(size: Dim) -> bool:
    return isinstance(size, int) and size >= 0


def _is_size(given: object) -> bool:
    return isinstance(given, Integral) and 0 <= int(given) < 2**63


def _label(size: Dim) -> str | None:
    return dims.label_of(size) if isinstance(size, Expr) else None


def _wanted_shapes(
    graph: Graph,
    shapes: Mapping[str, Sequence[Size]],
    sizes: Mapping[str, int],
    dynamic: Mapping[str, Mapping[int, str]],
) -> dict[Value, list[Dim]]:
    wanted: dict[Value, list[Dim]] = {}
    for name, given in shapes.items():
        value = _tensor_input(graph, name)
        wanted[value] = _whole_shape(value, given)
    for name, axes in dynamic.items():
        _require_mapping(axes, '{0: "batch"}')
        value = _tensor_input(graph, name)
        shape = wanted.setdefault(value, list(_declared_shape(value) or ()))
        for axis, new_name in axes.items():
            if not -len(shape) <= axis < len(shape):
                raise UsageError(f"the input {value.name!r}, a {value.declared}, has no axis {axis}")
            if not isinstance(new_name, str) or not new_name or new_name.isdecimal():
                raise UsageError(f"a dynamic axis needs a name, such as 'batch', not {new_name!r}")
            shape[axis] = dims.named(new_name)
    current = {value: wanted.get(value) or list(_declared_shape(value) or ()) for value in graph.inputs}
    labels = dict.fromkeys(label for shape in current.values() for size in shape if (label := _label(size)))
    for label, size in sizes.items():
        if label not in labels:
            raise unknown_name("dimension", label, labels)
        if not _is_size(size):
            raise UsageError(f"the dimension {label!r} needs a size from 0 to 2**63 - 1, not {size!r}")
    for value, shape in current.items():
        if any(_label(size) in sizes for size in shape):
            wanted[value] = [int(sizes[label]) if (label := _label(size) or "") in sizes else size for size in shape]
    return wanted


def _tensor_input(graph: Graph, name: str) -> Value:
    value = find_input(graph, name)
    if not isinstance(value.declared, TensorType):
        raise UsageError(f"the input {value.name!r} is a {value.declared}, which has no shape")
    return value


def _whole_shape(value: Value, shape: Sequence[Size]) -> list[Dim]:
    if isinstance(shape, str) or not isinstance(shape, Sized):
        raise UsageError(f"the shape of {value.name!r} is a list of sizes, such as [1, 3], not {shape!r}")
    old = _declared_shape(value)
    if old is not None and len(old) != len(shape):
        raise UsageError(
            f"the input {value.name!r} is a {value.declared}, so it needs {len(old)} sizes, not {len(shape)}"
        )
    sizes: list[Dim] = []
    for axis, size in enumerate(shape):
        if isinstance(size, str):
            sizes.append(dims.named(size))
        elif size is None or size == -1:
            sizes.append(old[axis] if old and not _is_fixed(old[axis]) else dims.named(f"{value.name}_{axis}"))
        elif _is_size(size):
            sizes.append(int(size))
        else:
            raise UsageError(f"{size!r} is not a size for axis {axis} of the input {value.name!r}")
    return sizes


def _carry_names_to_outputs(graph: Graph, wanted: Mapping[Value, Sequence[Dim]]) -> None:
    """A name that became one and the same size in all inputs becomes it in the outputs, even past inference's reach."""
    outcomes: dict[str | None, set[Dim]] = {}
    for value in graph.inputs:
        old = _declared_shape(value) or ()
        for before, after in zip(old, wanted.get(value, old), strict=False):
            if any(map(str.isalnum, _label(before) or "")):
                outcomes.setdefault(_label(before), set()).add(after)
    settled = {label: after.pop() for label, after in outcomes.items() if len(after) == 1}
    for value in graph.outputs:
        if isinstance(value.declared, TensorType) and value.declared.shape and not value.is_input:
            shape = tuple(settled.get(_label(size), size) for size in value.declared.shape)
            value.declared = replace(value.declared, shape=shape)


@graph_pass
def drop_ill_formed_branches(model: Model, context: Context) -> None:
    """Remove If branches that cannot run at the input shapes, and reject shapes at which the model cannot run.

    A runtime refuses a model for an ill-formed branch, even one that is never taken.
    """
    inference = context.infer_shapes()
    if not inference.disagrees_with_onnx:
        return
    if node := _first_failure(model.graph, inference, context):
        operands = ", ".join(str(value.type) for value in node.operands)
        raise UsageError(f"the model cannot run at these input shapes: {node} would get {operands}")
    inference.run()  # trying nodes out has blunted their facts


def _first_failure(graph: Graph, inference: Inference, context: Context) -> Node | None:
    for node in graph:
        if node.op != "If":
            if not node.bodies and any(value.users for value in node.outputs) and inference.fails([node]):
                return node
            continue
        failures = [_first_failure(node.get(name), inference, context) for name in ("else_branch", "then_branch")]
        if (condition := node.operands[0].ints) is not None:
            if failure := failures[any(condition)]:
                return failure
        elif all(failures):
            return failures[1]
        elif any(failures):
            graph.set_input(node, 0, Value.of(np.array(failures[1] is None)))
            context.count("drop_ill_formed_branches")
    return None
