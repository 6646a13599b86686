"""Pickles a model as a file would hold it. Pickling the linked objects would recurse along the graph."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from graphopt.collector import fewer_collections
from graphopt.io import wire
from graphopt.io.decoding import decode_model
from graphopt.io.encoding import TokenPlacement, encode_model
from graphopt.io.tensors import TensorReader
from graphopt.ir.model import Model
from graphopt.ir.protos import ModelProto
from graphopt.ir.registry import Registry

Packed: TypeAlias = tuple[list[tuple[bytes, Registry]], dict[bytes, bytes]]


def reduce_model(model: Model) -> tuple[Any, ...]:
    ((skeleton, registry),), weights = pack_models([model])
    return restore_model, (skeleton, weights, registry)


def pack_models(models: Sequence[Model]) -> Packed:
    """Models in a form that pickles the weights which they share once."""
    tokens = TokenPlacement()
    skeletons = [(wire.flatten(encode_model(model, tokens)), model.registry) for model in models]
    data = {tensor: b"".join(tensor.chunks()) for tensor in set(tokens.values())}
    return skeletons, {token: data[tensor] for token, tensor in tokens.items()}


def unpack_models(packed: Packed) -> list[Model]:
    skeletons, weights = packed
    return [restore_model(skeleton, weights, registry) for skeleton, registry in skeletons]


def restore_model(skeleton: bytes, weights: dict[bytes, bytes], registry: Registry | None = None) -> Model:
    with fewer_collections():
        model = decode_model(ModelProto.FromString(skeleton), TensorReader(weights), strict=False)
    model.registry = registry or model.registry
    return model
