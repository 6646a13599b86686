"""Declared types for inputs and outputs, from what inference found."""

from __future__ import annotations

from dataclasses import replace

from graphopt.errors import UsageError, abridged, unknown_name
from graphopt.ir import Dim, Expr, Graph, Model, TensorType, Type, Value, dims
from graphopt.ir.scopes import is_foreign_body
from graphopt.manager import Context, graph_pass


def find_input(graph: Graph, name: str) -> Value:
    """The empty name stands for a model's only input."""
    if not name:
        required = [value for value in graph.inputs if value.initializer is None]
        if len(required) != 1:
            names = abridged([repr(value.name) for value in required], 8)
            raise UsageError(f"a shape needs the name of its input: {names}")
        return required[0]
    found = next((value for value in graph.inputs if value.name == name), None)
    if found is None:
        raise unknown_name("input", name, (value.name for value in graph.inputs))
    return found


class Declarer:
    """Words inferred sizes in the names that the inputs give to theirs. Facts must be current."""

    def __init__(self, graph: Graph) -> None:
        self._names: dict[Expr, Dim] = {}
        for value in graph.inputs:
            declared = value.declared.shape if isinstance(value.declared, TensorType) else None
            for size, label in zip(value.shape or (), declared or (), strict=False):
                named = isinstance(label, Expr) and any(map(str.isalnum, dims.label_of(label) or ""))
                if isinstance(size, Expr) and named:
                    self._names.setdefault(size, label)

    def declare(self, value: Value, *, trust_names: bool = True) -> Type | None:
        """The value's declared type, with the sizes that inference can put into numbers or names."""
        old, shape = value.declared, value.shape
        if shape is None or not value.dtype:
            return old or value.type
        if not isinstance(old, TensorType):
            return TensorType(value.dtype, tuple(self._size(size, None) for size in shape))
        usable = trust_names and old.shape is not None and len(old.shape) == len(shape)
        before = old.shape if usable and old.shape else (None,) * len(shape)
        return replace(old, shape=tuple(map(self._size, shape, before)))

    def _size(self, size: Dim, old: Dim | None) -> Dim:
        if isinstance(size, int):
            return size
        if isinstance(old, Expr) and dims.label_of(old):
            return old
        if all(symbol in self._names for symbol in size.symbols):
            # An interface takes one name for one size, so `broadcast(batch, batch)` is `batch`.
            named = dims.substitute(size, self._names)
            return named if isinstance(named, int) else dims.named(str(named))
        return dims.unknown()


@graph_pass
def redeclare_outputs(model: Model, context: Context) -> None:
    """Declare the outputs with the shapes that they now have."""
    context.infer_shapes()
    declarer = Declarer(model.graph)
    for value in model.graph.outputs:
        if not value.is_input:
            value.declared = declarer.declare(value)


def forget_declared_sizes(graph: Graph) -> None:
    """Keep only types and ranks where the sizes came from input shapes that no longer hold."""
    for inner in graph.graphs():
        kept = (
            {*inner.inputs, *inner.outputs} if is_foreign_body(inner) else set(graph.inputs if inner is graph else ())
        )
        for value in inner.values():
            declared = value.declared
            if isinstance(declared, TensorType) and declared.shape and value not in kept:
                sizes = (dims.unknown() if isinstance(size, int) else size for size in declared.shape)
                value.declared = replace(declared, shape=tuple(sizes))
