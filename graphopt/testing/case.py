"""A small model with its feeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, printable
from graphopt.io import load, serialized_size
from graphopt.ir import DType, Model, SequenceType, SparseTensor, TensorType, Type, upward
from graphopt.ir.dims import unknown
from graphopt.runtime.executor import WorkLimit
from graphopt.shapes import infer_shapes
from graphopt.testing.judges import Feeds, Judge
from graphopt.testing.undefined import MAX_STEPS

_SHOWN_BYTES, _SHOWN_ELEMENTS = 20_000, 2000


@dataclass(frozen=True, repr=False)
class Case:
    """A test case: a model, and sets of feeds on which it runs."""

    model: Model
    feeds: list[Feeds]

    @property
    def is_small(self) -> bool:
        elements = sum(np.size(item) for feeds in self.feeds for item in feeds.values() if not isinstance(item, list))
        return elements <= _SHOWN_ELEMENTS and serialized_size(self.model) <= _SHOWN_BYTES

    def as_code(self) -> str:
        """Python statements that make `model` and `feeds`, given `graphopt` and `numpy as np`."""
        sets = [", ".join(f"{name!r}: {_literal(item)}" for name, item in feeds.items()) for feeds in self.feeds]
        listed = "".join(f"    {{{entries}}},\n" for entries in sets)
        return f"{_model_code(self.model)}\nfeeds = [\n{listed}]"

    def _repr_html_(self) -> str:
        return str(upward.call("graphopt.reporting.notebook:case_html", self))

    def __repr__(self) -> str:
        return self.as_code() if self.is_small else f"Case({self.model!r}, {len(self.feeds)} sets of feeds)"


def settled(model: Model, feed_sets: list[Feeds], *, max_elements: int | None = None) -> Case | None:
    """The case that is left of an edited model: the feeds on which it runs, with its outputs declared to match."""
    names = {value.name for value in model.graph.inputs}
    kept: list[Feeds] = []
    types: list[Type | None] | None = None
    try:
        judge = Judge(model, strict=True)
    except GraphoptError:
        return None
    for given in feed_sets:
        feeds = {name: item for name, item in given.items() if name in names}
        try:
            limits = [] if max_elements is None else [WorkLimit(MAX_STEPS, max_elements)]
            found = [type_of(result) for result in judge.run(feeds, *limits)]
        except GraphoptError:
            continue
        if types is None or list(map(_kind, types)) == list(map(_kind, found)):
            types = found
            kept.append(feeds)
    if not types or None in types:
        return None
    for value, kind in zip(model.graph.outputs, types, strict=True):
        if not value.is_input:
            value.declared = kind
    _declare_foreign_results(model)
    return Case(model, kept)


def prune(model: Model) -> None:
    """Remove the nodes, initializers and inputs that nothing reads."""
    for node in reversed(list(model.graph.walk())):
        if node.alive and not any(value.users for value in node.outputs):
            model.graph.remove(node)
    for graph in model.graph.graphs():
        for value in graph.initializers:
            if not value.users and not value.is_input:
                graph.remove_initializer(value)
    for value in model.graph.inputs:
        if not value.users:
            model.graph.remove_input(value)


def _declare_foreign_results(model: Model) -> None:
    """onnx cannot infer what an operator from outside the standard gives, so a valid model says it."""
    if all(node.is_standard for node in model.graph.walk()):
        return
    for node, typed in zip(model.graph.walk(), infer_shapes(model.copy()).graph.walk(), strict=True):
        for value, found in zip(node.outputs, typed.outputs, strict=True) if not node.is_standard else ():
            if value.declared is None and found.dtype and value.is_wanted:
                value.declared = TensorType(found.dtype)


def open_type(sample: Any) -> TensorType:
    """The type of a tensor, with its sizes left open."""
    return TensorType(DType.of(sample.dtype), tuple(unknown() for _ in sample.shape))


def type_of(result: Any) -> Type | None:
    """The open type of a tensor or of a sequence of them. None for anything else."""
    if isinstance(result, np.ndarray):
        return open_type(result)
    if isinstance(result, list) and result and isinstance(result[0], np.ndarray):
        return SequenceType(TensorType(DType.of(result[0].dtype)))
    return None


def _kind(declared: Type | None) -> object:
    return (declared.dtype, len(declared.shape or ())) if isinstance(declared, TensorType) else declared


def _model_code(model: Model) -> str:
    import onnx.printer

    proto = model.to_proto()
    try:
        text = onnx.printer.to_text(proto)
        plain = text.isascii() and all(printable(line) == line for line in text.split("\n"))
        if plain and '"""' not in text and "\\" not in text and _survives(text, model):
            return f'model = graphopt.load(b"""\n{text.strip()}\n""")'
    except (GraphoptError, ValueError, RuntimeError):
        pass
    # ONNX text has no form for sparse initializers, among other things.
    comment = "".join(f"# {line}\n" for line in str(model).splitlines())
    return f"{comment}model = graphopt.load(bytes.fromhex({proto.SerializeToString().hex()!r}))"


def _survives(text: str, model: Model) -> bool:
    """Whether the text, read back, is the model."""
    import onnx.printer

    stored = (value.initializer for graph in model.graph.graphs() for value in graph.initializers)
    is_dense = not any(isinstance(tensor, SparseTensor) for tensor in stored)
    return is_dense and onnx.printer.to_text(load(text.encode()).to_proto()) == text


def _literal(item: Any) -> str:
    if isinstance(item, list):
        return f"[{', '.join(map(_literal, item))}]"
    if not isinstance(item, np.ndarray):
        return repr(item)
    if not item.size:
        return f"np.zeros({item.shape}, {str(item.dtype)!r})"
    return f"np.array({_elements(item)}, {str(item.dtype)!r})"


def _elements(array: Any) -> str:
    if np.ndim(array):
        return f"[{', '.join(map(_elements, array))}]"
    element = array[()] if isinstance(array, np.ndarray) else array
    if isinstance(element, np.floating) and not math.isfinite(element):
        return str(element).replace("nan", "np.nan").replace("inf", "np.inf")
    return repr(element) if isinstance(element, str) else str(element)
