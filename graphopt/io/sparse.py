"""Sparse tensors to and from SparseTensorProto. Whatever onnx's checker or onnxruntime accepts is read."""

import math

import numpy as np

from graphopt.errors import ModelError
from graphopt.io import wire
from graphopt.io.notes import text
from graphopt.io.tensors import TensorReader, checked_shape, encode_tensor
from graphopt.ir.dtype import Array, DType
from graphopt.ir.protos import SparseTensorProto
from graphopt.ir.tensor import SparseTensor, Tensor

_INDEX_TYPES = (DType.INT8, DType.INT16, DType.INT32, DType.INT64)


def read_sparse(proto: SparseTensorProto, tensors: TensorReader, *, keep_name: bool = False) -> SparseTensor:
    values = tensors.read(proto.values, keep_name=keep_name)
    try:
        shape = checked_shape(proto.dims)
        if len(values.shape) != 1:
            raise ModelError(f"its values have the shape {list(values.shape)}, but must be a flat list")
        if proto.HasField("indices"):
            indices = tensors.read(proto.indices, keep_name=True)
        else:
            indices = Tensor(np.zeros(0, np.int64))
        offsets = _flat_offsets(indices, values.size, shape)
    except ModelError as error:
        raise ModelError(f"sparse tensor {text(proto.values.name)!r}: {error}") from None
    if np.any(offsets[1:] <= offsets[:-1]):
        offsets, from_end = np.unique(offsets[::-1], return_index=True)  # of a repeated index, the last stays
        values = Tensor(values.numpy()[::-1][from_end], notes=values.notes)
    elif indices.dtype is DType.INT64 and len(indices.shape) == 1:
        return SparseTensor(values, indices, shape, notes=values.notes)
    return SparseTensor(values, Tensor(offsets, notes=indices.notes), shape, notes=values.notes)


def _flat_offsets(indices: Tensor, count: int, shape: tuple[int, ...]) -> Array:
    if indices.dtype not in _INDEX_TYPES:
        raise ModelError(f"its indices are {indices.dtype}, but must be signed integers")
    if indices.shape not in ((count,), (count, len(shape))):
        raise ModelError(f"{count} values do not go with indices of shape {list(indices.shape)}")
    given = indices.numpy().astype(np.int64, copy=False)
    outside = (given < 0) | (given >= (math.prod(shape) if given.ndim == 1 else np.array(shape, np.int64)))
    if outside.any():
        culprit = given[np.argwhere(outside)[0][0]].tolist()
        raise ModelError(f"the index {culprit} is outside the shape {list(shape)}; export the model again")
    if given.ndim == 1:
        return given
    offsets: Array = given @ np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    return offsets


def stays_sparse(tensor: Tensor) -> bool:
    """onnx's checker refuses a sparse scalar and a sparse tensor without elements, so those are written dense."""
    return isinstance(tensor, SparseTensor) and bool(tensor.shape) and tensor.size > 0


def encode_sparse(tensor: Tensor, name: str) -> wire.Encoded:
    """Always inline: onnx does not load the external data of a sparse tensor."""
    assert isinstance(tensor, SparseTensor)
    indices = tensor.indices
    if indices.dtype is not DType.INT64:
        indices = Tensor(indices.numpy(), DType.INT64)
    return wire.join(
        (
            wire.message(1, encode_tensor(tensor.values, name)),
            wire.message(2, encode_tensor(indices, indices.notes.name)),
            *[wire.integer(3, size) for size in tensor.shape],
        )
    )
