"""Declared types for inputs and outputs, from what inference found."""

from __future__ import annotations

import warnings
from dataclasses import replace

from graphopt.errors import GraphoptWarning, UsageError
from graphopt.ir import Dim, Expr, Graph, Model, TensorType, Type, Value, dims
from graphopt.shapes.inference import infer_shapes


class Declarer:
    """Expresses inferred sizes in the dimension names of the inputs. Facts must be current."""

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

    def boundary_type(self, value: Value) -> Type:
        """For a value that is to become an input or an output."""
        found = value.declared if value.is_input else self.declare(value, trust_names=value.is_output)
        if found is None or (isinstance(found, TensorType) and not found.dtype):
            raise UsageError(f"the type of {value.name!r} cannot be inferred, and the model does not declare it")
        return found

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


def with_declared_outputs(model: Model) -> Model:
    """A copy in which each output has a declared type. Some runtimes do without, so a missing one only warns."""
    result = infer_shapes(model.copy())
    declarer = Declarer(result.graph)
    for given, value in zip(model.graph.outputs, result.graph.outputs, strict=True):
        if value.declared is None and value.name not in model.untyped_outputs:
            value.declared = declarer.declare(value) or given.type
            if value.declared is None:
                advice = 'set it, as in value.declared = TensorType("float32", ["N", 3])'
                message = f"the output {value.name!r} is saved without a type, which cannot be inferred: {advice}"
                warnings.warn(message, GraphoptWarning, stacklevel=2)
    return result
