"""Dense tensors to and from TensorProto."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import Message

from graphopt.errors import ModelError, UsageError
from graphopt.io import wire
from graphopt.io.external import DataFolder
from graphopt.io.in_memory_data import InMemoryData
from graphopt.io.limits import MAX_ELEMENTS, MAX_RANK
from graphopt.io.notes import encode_notes, read_entries, read_notes, text
from graphopt.io.scanner import TOKEN_BYTES
from graphopt.io.types import element_type
from graphopt.ir.dtype import DType
from graphopt.ir.notes import Notes
from graphopt.ir.packing import pack, packed_size
from graphopt.ir.protos import TensorProto
from graphopt.ir.storage import MappedRange
from graphopt.ir.tensor import Tensor, decode_text, encode_text

STREAMED_BYTES = 1024
"""From this size on, data is streamed or goes to external data. It is also onnx's threshold."""

Placement: TypeAlias = Callable[[Tensor], wire.Encoded]
"""Gives the fields that hold a large tensor's data, or say where it is."""

# The typed field that holds each element type, and the NumPy type of its entries.
_TYPED_FIELDS = {
    DType.FLOAT: ("float_data", "<f4"),
    DType.COMPLEX64: ("float_data", "<f4"),
    DType.DOUBLE: ("double_data", "<f8"),
    DType.COMPLEX128: ("double_data", "<f8"),
    DType.INT64: ("int64_data", "<i8"),
    DType.UINT32: ("uint64_data", "<u8"),
    DType.UINT64: ("uint64_data", "<u8"),
}
_INT32_FIELD = "int32_data", "<i4"


class VarintTensor(Tensor):
    """One that its file lists as varints. It is written the same way, since raw data can take eight times as much."""

    __slots__ = ()


class TensorReader:
    """Reads tensors whose data is in their proto, was cut out of it by the scanner, or is external."""

    def __init__(
        self,
        cuts: Mapping[bytes, bytes | MappedRange] | None = None,
        folder: DataFolder | None = None,
        supplied: InMemoryData | None = None,
    ) -> None:
        self._supplied = supplied or InMemoryData()
        self._cuts = cuts or {}
        self._folder = folder
        self.lacks_data = False
        """Whether some external data could not be read."""

    def read(self, proto: TensorProto, *, keep_name: bool = False) -> Tensor:
        """`keep_name` is for a tensor in an attribute, which has no value to carry its name."""
        try:
            notes = read_notes(proto)
            return self._read(proto, replace(notes, name=text(proto.name)) if keep_name and proto.name else notes)
        except ModelError as error:
            raise ModelError(f"tensor {text(proto.name)!r}: {error}" if proto.name else str(error)) from None

    def _read(self, proto: TensorProto, notes: Notes) -> Tensor:
        dtype, shape = element_type(proto.data_type), checked_shape(proto.dims[:])
        if not dtype:
            raise ModelError("the tensor has no element type")
        if proto.HasField("segment"):
            raise ModelError("the tensor is split into segments, which no runtime reads")
        is_external = proto.data_location == TensorProto.EXTERNAL
        if dtype is DType.STRING:
            if is_external:
                raise ModelError("strings cannot be external data")
            _require_count(len(proto.string_data), math.prod(shape), "strings", dtype, shape)
            strings = np.array([decode_text(raw) for raw in proto.string_data], object)
            return Tensor(strings.reshape(shape), dtype, notes=notes)
        needed = packed_size(dtype, math.prod(shape))
        raw: bytes | MappedRange
        if is_external and (given := self._supplied.tensors.get(text(proto.name))) is not None:
            if (given.dtype, given.shape) != (dtype, shape):
                raise UsageError(f"{text(proto.name)!r} is a {dtype}{list(shape)}, which a {given!r} cannot replace")
            return given
        if is_external:
            try:
                raw = self._read_external(dict(read_entries(proto.external_data)), needed)
            except ModelError:
                self.lacks_data = True
                raise
        elif proto.HasField("raw_data"):
            raw = proto.raw_data
            if len(raw) == TOKEN_BYTES:
                raw = self._cuts.get(raw, raw)
        else:
            return _from_typed_field(proto, dtype, shape, notes)
        _require_count(len(raw) if isinstance(raw, bytes) else raw.length, needed, "bytes of data", dtype, shape)
        return Tensor.from_raw(raw, dtype, shape, notes)

    def _read_external(self, place: Mapping[str, str], needed: int) -> bytes | MappedRange:
        if (raw := self._supplied.read(place, needed)) is not None:
            return raw
        if self._folder is None:
            raise ModelError("its data is in an external file; load the model by its path, or give data_folder")
        return self._folder.read(place, needed)


def checked_shape(dims: Iterable[int]) -> tuple[int, ...]:
    shape = tuple(dims)
    if len(shape) > MAX_RANK:
        raise ModelError(f"{len(shape)} dimensions are past the limit of {MAX_RANK}")
    if shape and (min(shape) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS):
        raise ModelError(f"the shape {list(shape)} is impossible")
    return shape


def _require_count(found: int, needed: int, unit: str, dtype: DType, shape: tuple[int, ...]) -> None:
    if found != needed:
        raise ModelError(f"there are {found} {unit}, but {dtype}{list(shape)} needs {needed}; export the model again")


def _from_typed_field(proto: TensorProto, dtype: DType, shape: tuple[int, ...], notes: Notes) -> Tensor:
    field, entry_type = _TYPED_FIELDS.get(dtype, _INT32_FIELD)
    entries, count = np.array(getattr(proto, field), entry_type), math.prod(shape)
    if entries.dtype.kind == "f":
        _require_count(entries.size, packed_size(dtype, count) // entries.itemsize, "numbers", dtype, shape)
        return Tensor.from_raw(entries.tobytes(), dtype, shape, notes)
    # Elements of 2 and 4 bits come packed, a byte to an entry; those of 6 bits do not.
    _require_count(entries.size, packed_size(dtype, count) if dtype.bits < 6 else count, "numbers", dtype, shape)
    codes = entries.astype(f"<u{max(dtype.bits // 8, 1)}")
    raw = bytes(pack(codes, dtype)) if dtype.bits == 6 else codes.tobytes()
    return (VarintTensor if dtype.bits > 8 else Tensor).from_raw(raw, dtype, shape, notes)


def inline(tensor: Tensor) -> wire.Encoded:
    """The Placement that keeps data in the model's own file."""
    if type(tensor) is VarintTensor:
        field, _ = _TYPED_FIELDS.get(tensor.dtype, _INT32_FIELD)
        codes = tensor.numpy().reshape(-1)
        listed = TensorProto()
        getattr(listed, field).extend((codes.view("<u2") if tensor.dtype.is_float else codes).tolist())
        return listed.SerializeToString()
    if (size := tensor.nbytes) < STREAMED_BYTES:
        return wire.blob(9, tensor._raw if type(tensor._raw) is bytes else b"".join(tensor.chunks()))
    return wire.Rope((wire.header(9, size), tensor))


def encode_tensor(tensor: Tensor, name: str, place: Placement = inline) -> wire.Encoded:
    """A sparse tensor comes out dense."""
    if type(tensor) not in (Tensor, VarintTensor):
        tensor = Tensor(tensor.numpy(), notes=tensor.notes)
    data: wire.Encoded
    if tensor.dtype is DType.STRING:
        data = b"".join([wire.blob(6, encode_text(item)) for item in tensor.numpy().flat])
    else:
        data = inline(tensor) if tensor.nbytes < STREAMED_BYTES else place(tensor)
    head = b"".join([*[wire.integer(1, size) for size in tensor.shape], wire.integer(2, tensor.dtype)])
    return wire.join((head, wire.string_if_any(8, name), data, encode_notes(tensor.notes, 12, 16)))


def tensor_to_proto(tensor: Tensor, name: str = "") -> TensorProto:
    """A sparse tensor comes out dense."""
    return TensorProto.FromString(wire.flatten(encode_tensor(tensor, name)))


def tensor_protos(proto: Any) -> Iterator[TensorProto]:
    """Every TensorProto in a message, at any depth."""
    if isinstance(proto, TensorProto):
        yield proto
        return
    for field, content in proto.ListFields():
        if field.message_type is not None:
            for item in [content] if isinstance(content, Message) else content:
                yield from tensor_protos(item)
