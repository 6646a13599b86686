"""Pickles a model as a file would hold it. Pickling the linked objects would recurse along the graph."""

from typing import Any

from graphopt.collector import fewer_collections
from graphopt.io import wire
from graphopt.io.decoding import decode_model
from graphopt.io.encoding import Tokens, encode_model
from graphopt.io.tensors import TensorReader
from graphopt.ir.model import Model
from graphopt.ir.protos import ModelProto


def reduce_model(model: Model) -> tuple[Any, ...]:
    tokens = Tokens()
    skeleton = wire.flatten(encode_model(model, tokens))
    return restore_model, (skeleton, {token: b"".join(tensor.chunks()) for token, tensor in tokens.items()})


def restore_model(skeleton: bytes, weights: dict[bytes, bytes]) -> Model:
    with fewer_collections():
        return decode_model(ModelProto.FromString(skeleton), TensorReader(weights), strict=False)
