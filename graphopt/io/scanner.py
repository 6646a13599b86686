"""Scans a binary model for large tensors and cuts them out, so that protobuf parses only the rest.

The data of each large tensor is replaced by a short token in its `raw_data`. Anything unusual is left as it is, for
protobuf to judge: cutting is an optimization and never changes what a file means.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from graphopt.io import wire
from graphopt.ir.dtype import DType

LARGE_BYTES = 16 << 10
"""A smaller tensor is parsed along with the graph, and a smaller message is not looked into."""

TOKEN_BYTES = 24

_WINDOW_BYTES = 32 << 10
_LONGEST_HEADER = 20
_MAX_FIELDS = 256  # a tensor or an attribute with more is a list of numbers or strings, a field to each
_MAX_DEPTH = 100  # protobuf's own limit

# For each message that can lead to a tensor: field number -> the message in it.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# Protobuf merges the occurrences of these, so that one tensor may be spread over several places.
_MERGED = {"attribute": (5, 22), "sparse": (1, 2)}

_DATA_TYPE, _RAW_DATA = 2, 9
# Packed, float_data and double_data have the raw layout.
_RAW_LIKE: dict[int, int] = {DType.FLOAT: 4, DType.COMPLEX64: 4, DType.DOUBLE: 10, DType.COMPLEX128: 10}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    def __init__(self, field: int, needed: int | None) -> None:
        self.field = field
        self.needed = needed


class _HasGroup(Exception):
    """Groups are valid, but ONNX has none and they have no length to skip by."""


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    content: int
    end: int


class Span(NamedTuple):
    offset: int
    length: int


def new_token(index: int, secret: bytes = os.urandom(TOKEN_BYTES - 8)) -> bytes:
    """A unique placeholder for a tensor's data. No file can contain it, by chance or on purpose."""
    return secret + index.to_bytes(8, "little")


class Scanner:
    """Reads a file at chosen positions; going through its mapping would make the skipped pages resident."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._size = size
        self.cuts: dict[bytes, Span] = {}
        """Where in the file the data for each token is."""

    def skeleton(self) -> bytes:
        """The model without its large tensors' data. Raises Malformed if its outermost fields are."""
        try:
            return self._without_weights("model", 0, self._size, 0)
        except _HasGroup:
            return self._read(0, self._size)

    def _without_weights(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if kind in ("tensor", "attribute", "sparse"):
            fields = list(itertools.islice(self._fields(start, end, 0), _MAX_FIELDS))
            if len(fields) == _MAX_FIELDS:
                return self._read(start, end)
        else:
            fields = list(self._fields(start, end, LARGE_BYTES))
        if kind == "tensor":
            return self._tensor(fields, start, end)
        routes, merged = _ROUTES[kind], _MERGED.get(kind, ())
        spread = {number for number in merged if sum(field.number == number for field in fields) > 1}
        parts: list[bytes] = []
        copied = start
        for field in fields:
            if field.number in routes and field.number not in spread and _is_cuttable(field) and depth < _MAX_DEPTH:
                try:
                    content = self._without_weights(routes[field.number], field.content, field.end, depth + 1)
                except _HasGroup:
                    continue
                except Truncated:
                    raise Malformed from None
                parts += self._read(copied, field.start), wire.header(field.number, len(content)), content
                copied = field.end
        return b"".join([*parts, self._read(copied, end)])

    def _tensor(self, fields: list[_Field], start: int, end: int) -> bytes:
        data = [field for field in fields if field.number == _RAW_DATA]
        types = [field for field in fields if field.number == _DATA_TYPE]
        if not data and len(types) == 1 and types[0].wire_type == wire.VARINT:
            data_type, _ = wire.read_varint(self._read(types[0].content, types[0].end), 0)
            data = [field for field in fields if field.number == _RAW_LIKE.get(data_type)]
        if len(data) != 1 or not _is_cuttable(field := data[0]):
            return self._read(start, end)
        token = new_token(len(self.cuts))
        self.cuts[token] = Span(field.content, field.end - field.content)
        return self._read(start, field.start) + wire.blob(_RAW_DATA, token) + self._read(field.end, end)

    def _fields(self, position: int, end: int, shortest: int) -> Iterator[_Field]:
        """The fields of one message, but for those with fewer than `shortest` bytes of content."""
        window, base, refill_at = b"", position, position
        while position < end:
            if position >= refill_at:
                window, base = self._read(position, min(end, position + _WINDOW_BYTES)), position
                refill_at = base + _WINDOW_BYTES - _LONGEST_HEADER
            key = 0
            try:
                key, at = window[position - base], position - base + 1
                if key >= 0x80:
                    key, at = wire.read_varint(window, at - 1)
                if key & 7 != wire.DELIMITED:
                    length = _scalar_length(key & 7, window, at)
                elif (length := window[at]) < 0x80:
                    at += 1
                else:
                    length, at = wire.read_varint(window, at)
            except IndexError:
                raise Truncated(key >> 3, None) from None
            except ValueError:
                raise Malformed from None
            start, position = position, base + at + length
            if key < 8:
                raise Malformed
            if position > end:
                raise Truncated(key >> 3, position)
            if length >= shortest:
                yield _Field(key >> 3, key & 7, start, base + at, position)

    def _read(self, start: int, end: int) -> bytes:
        if end - start > wire.MAX_MESSAGE_BYTES:
            raise Malformed
        self._file.seek(start)
        return self._file.read(end - start)


def _scalar_length(wire_type: int, window: bytes, at: int) -> int:
    if wire_type == wire.VARINT:
        return wire.read_varint(window, at)[1] - at
    if wire_type == wire.START_GROUP:
        raise _HasGroup
    if wire_type not in (wire.FIXED32, wire.FIXED64):
        raise Malformed
    return 4 if wire_type == wire.FIXED32 else 8


def _is_cuttable(field: _Field) -> bool:
    length = field.end - field.content
    if field.wire_type != wire.DELIMITED or length < LARGE_BYTES:
        return False
    # Writing a padded header again could make valid what protobuf refuses.
    return field.content - field.start == len(wire.header(field.number, length))
