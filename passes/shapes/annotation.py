"""Writes what inference found into the types that a saved model declares."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter

from graphopt.io import declaration_sizes, serialized_size
from graphopt.ir import Dim, Expr, Model, TensorType, Type, Value, dims, without_shape
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.declared import declared_shape, is_misdeclared

_LONGEST_LABEL = 80


class _SizeLimit:
    nbytes: int | None = None


@graph_pass
def limit_annotations(model: Model, context: Context) -> None:
    """Note how large the model is now, so that `annotate_shapes` never leaves it larger than that."""
    origin = model.origin
    limit = context.state(_SizeLimit)
    limit.nbytes = origin.nbytes if origin and not origin.data_files else serialized_size(model)


@graph_pass
def annotate_shapes(model: Model, context: Context) -> None:
    """Declare the inferred type of each intermediate value, under the model's own names for dimensions.

    What the file declared about them is dropped, as it may be stale. Inputs and outputs stay as they are.
    """
    inference = context.infer_shapes()
    values = []
    for node in model.graph.walk():
        for value in node.outputs:
            if not node.is_standard and not model.callee(node):
                continue  # there, the declaration is all that other tools know
            if not value.is_output:
                ranked = value.shape is not None and value.dtype and not value.omitted
                value.declared = None if ranked else without_shape(value.declared)
                if ranked:
                    values.append(value)
    interfaces = (value for graph in model.graph.graphs() for value in (*graph.inputs, *graph.outputs))
    if inference.disagrees_with_onnx or any(map(is_misdeclared, interfaces)):
        return  # told the true shapes, onnx's inference would see a conflict that it could not see before
    shapes = {id(value.type): value.shape for value in values}  # layers share them, and hashing one is slow
    sizes = {size for shape in shapes.values() for size in shape or ()}
    names = _Names(model, are_safe=not any(map(_is_capped, sizes)))
    types = [names.declare(value, alias=_joins_residual(value)) for value in values]
    limit = context.state(_SizeLimit).nbytes
    if limit is None:
        _declare(values, types, len(values))
    else:
        _declare_within(model, values, types, limit)


def _declare(values: list[Value], types: list[Type], count: int) -> None:
    for index, (value, declared) in enumerate(zip(values, types, strict=True)):
        value.declared = declared if index < count else None


def _declare_within(model: Model, values: list[Value], types: list[Type], limit: int) -> None:
    """Declare the longest run of values that fits. A second run, whose limit is this result, finds the same run."""
    sizes = declaration_sizes(model, dict(zip(values, types, strict=True)))
    totals = list(itertools.accumulate(sizes, initial=0))
    _declare(values, types, len(values))
    bare = serialized_size(model) - totals[-1]
    # Each graph's length is written in a varying number of bytes, so a shorter run may take a few less than its sum.
    slack = 4 + 12 * (len(model.graph.graphs()) - 1)  # a body's attribute and node have lengths too
    fitting, possible = (max(bisect.bisect_right(totals, limit - bare + extra) - 1, 0) for extra in (0, slack))
    while fitting < possible:
        count = (fitting + possible + 1) // 2
        _declare(values, types, count)
        fitting, possible = (count, possible) if serialized_size(model) <= limit else (fitting, count - 1)
    _declare(values, types, fitting)


class _Names:
    """The names that a file may give to sizes. Runtimes take one name for one size, so each goes to one at most."""

    def __init__(self, model: Model, *, are_safe: bool) -> None:
        self._are_safe = are_safe
        self._labels: dict[Expr, str | None] = {}
        self._taken: set[str] = set()
        inputs, outputs = _labelled(model.graph.inputs), _labelled(model.graph.outputs)
        meanings = Counter(label for label, _ in set(outputs))
        for label, size in [*inputs, *(pair for pair in outputs if meanings[pair[0]] == 1)]:
            if label not in self._taken and isinstance(size, Expr) and any(map(str.isalnum, label)):
                self._labels.setdefault(size, label)
            self._taken.add(label)
        self._taken.update(meanings)
        self._given = set(dims.symbols_of(size for value in model.graph.inputs for size in value.shape or ()))
        self._types: dict[tuple[int, bool], Type] = {}
        """By the identity of the inferred type, which layers share, and whether it is an alias."""

    def declare(self, value: Value, *, alias: bool) -> Type:
        """With `alias`, each name is put in parentheses: it says the same to a reader, and not to a runtime."""
        key = id(value.type), alias
        if key not in self._types:
            sizes = map(self._declared, value.shape or ())
            self._types[key] = TensorType(value.dtype, tuple(map(self._aliased, sizes) if alias else sizes))
        return self._types[key]

    def _aliased(self, size: Dim) -> Dim:
        label = dims.label_of(size) if isinstance(size, Expr) else None
        return size if label is None or f"({label})" in self._taken else dims.named(f"({label})")

    def _declared(self, size: Dim) -> Dim:
        if not isinstance(size, Expr):
            return size
        if not self._are_safe:
            return dims.unknown()
        if size not in self._labels:
            text = str(size)
            usable = self._given.issuperset(size.symbols) and text not in self._taken and len(text) <= _LONGEST_LABEL
            self._labels[size] = text if usable else None
            self._taken.add(text)
        label = self._labels[size]
        return dims.named(label) if label else dims.unknown()


def _is_capped(size: Dim) -> bool:
    """Whether a size is `min(n, 512)` or the like, as for a Slice of a table.

    Inference finds that what broadcasts against it has the size `n`. tract 0.23 finds another, and refuses that name.
    """
    parts = dims.decompose(size)
    return parts is not None and parts[0] == "min"


def _joins_residual(value: Value) -> bool:
    """Whether it is the branch that is added to a residual stream ahead of a layer normalization.

    Told that both have one shape, onnxruntime forms SkipLayerNormalization, which is slower on the CPU than its parts.
    """
    add = value.sole_user
    if add is None or add.op != "Add" or value.rank != 3 or any(other.shape != value.shape for other in add.operands):
        return False
    branch = next(other for other in add.operands if other.sole_user is add)
    return branch is value and any(user.op in ("LayerNormalization", "ReduceMean") for user in add.output.users)


def _labelled(values: tuple[Value, ...]) -> list[tuple[str, Dim | None]]:
    """Each name in the declared shapes, with the size that it stands at."""
    found: list[tuple[str, Dim | None]] = []
    for value in values:
        declared, shape = declared_shape(value) or (), value.shape
        for axis, size in enumerate(declared):
            if isinstance(size, Expr) and (label := dims.label_of(size)):
                found.append((label, shape[axis] if shape and len(shape) == len(declared) else None))
    return found
