"""The parameters that a model stores, wherever it stores them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphopt.builder.skip import Skip
from graphopt.ir import DType, Model, Node, SparseTensor, Tensor, Value
from graphopt.ir.traits import Trait

_ONLY_ONE_ZERO = (DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2FNUZ)
_COMPLEX = (DType.COMPLEX64, DType.COMPLEX128)


@dataclass
class Parameters:
    """The tensors of one element type."""

    tensors: int = 0
    elements: int = 0
    bytes: int = 0
    zeros: int = 0
    sparse_tensors: int = 0
    """How many of the tensors are stored in sparse form."""


def stored_tensors(model: Model) -> Iterator[Tensor]:
    """Initializers, Constants and tensor attributes, at every depth. Those of a function count once."""
    for function in model.functions.values():
        yield from (default for default in function.attributes.values() if isinstance(default, Tensor))
    for graph in model.graphs():
        yield from (value.initializer for value in graph.initializers if value.initializer is not None)
        for node in graph.nodes:
            yield from _held_by(node)


def _held_by(node: Node) -> Iterator[Tensor]:
    if node.op == "Constant":
        if node.outputs and (tensor := node.output.constant) is not None:
            yield tensor
    elif node.op != "ConstantOfShape":
        for content in node.attributes.values():
            if isinstance(content, Tensor):
                yield content
            elif node.domain == "ai.onnx.ml" and isinstance(content, tuple) and content and type(content[0]) is float:
                yield Tensor(content, DType.FLOAT)  # coefficients, thresholds and leaf weights


def parameter_counts(model: Model) -> list[tuple[Tensor, int]]:
    """Each stored tensor, and how many parameters it holds: more than its elements, if an operator packs them."""
    packed: dict[Tensor, int] = {}
    for node in (node for root in model.roots() for node in root.walk()):
        if (definition := node.definition) is not None and definition.packed is not None:
            with contextlib.suppress(Skip):
                for slot, count in definition.packed(node).items():
                    if (tensor := _stored_behind(node.input(slot))) is not None:
                        packed[tensor] = count
    return [(tensor, packed.get(tensor, tensor.size)) for tensor in stored_tensors(model)]


def _stored_behind(value: Value | None) -> Tensor | None:
    while value is not None and value.producer is not None and Trait.RESHAPING in value.producer.traits:
        value = value.producer.input(0)
    return None if value is None else value.initializer or value.constant


def parameters_by_type(model: Model) -> dict[str, Parameters]:
    """The type with the most elements comes first. This reads every weight once."""
    found: dict[str, Parameters] = {}
    for tensor, count in parameter_counts(model):
        entry = found.setdefault(str(tensor.dtype), Parameters())
        entry.tensors += 1
        entry.elements += count
        entry.bytes += tensor.nbytes
        entry.zeros += tensor.size - _count_nonzero(tensor) if count == tensor.size else 0
        entry.sparse_tensors += isinstance(tensor, SparseTensor)
    return dict(sorted(found.items(), key=lambda item: -item[1].elements))


def _count_nonzero(tensor: Tensor) -> int:
    """It reads bit patterns, a piece at a time, so that no weight is resident whole and no type needs a library."""
    dtype, bits = tensor.dtype, tensor.dtype.bits
    if isinstance(tensor, SparseTensor):
        return _count_nonzero(tensor.values)
    if dtype is DType.FLOAT8E8M0:  # powers of two alone
        return tensor.size
    if dtype in _COMPLEX:
        return sum(int(np.count_nonzero(np.frombuffer(chunk, dtype.numpy))) for chunk in tensor.chunks())
    if bits in (0, 6):
        return int(np.count_nonzero(tensor.numpy()))
    mask = (1 << (bits - (dtype.is_float and dtype not in _ONLY_ONE_ZERO))) - 1
    count = 0
    for chunk in tensor.chunks():
        codes = np.frombuffer(chunk, f"<u{max(bits // 8, 1)}")
        count += sum(int(np.count_nonzero(codes & (mask << shift))) for shift in range(0, 8, bits))
    return min(count, tensor.size)
