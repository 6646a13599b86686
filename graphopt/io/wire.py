"""Protobuf's wire format, written directly so that weights can stay in their file until they are streamed out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from graphopt.ir.tensor import Tensor

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)

MAX_MESSAGE_BYTES = (1 << 31) - 1
"""Protobuf parses nothing larger."""

_BYTE = [bytes([number]) for number in range(128)]


class Rope:
    """Encoded bytes, of which some are tensors that have not been read yet."""

    __slots__ = ("parts", "size")

    def __init__(self, parts: Sequence[Encoded | Tensor]) -> None:
        self.parts = parts
        self.size = sum([part.nbytes if isinstance(part, Tensor) else len(part) for part in parts])

    def __len__(self) -> int:
        return self.size


Encoded: TypeAlias = bytes | Rope


def chunks(encoded: Encoded | Tensor) -> Iterator[bytes | memoryview]:
    if isinstance(encoded, bytes):
        yield encoded
    elif isinstance(encoded, Tensor):
        yield from encoded.chunks()
    else:
        for part in encoded.parts:
            yield from chunks(part)


def flatten(encoded: Encoded) -> bytes:
    return b"".join(chunks(encoded))


def join(parts: Sequence[Encoded]) -> Encoded:
    try:
        return b"".join(parts)  # type: ignore[arg-type]
    except TypeError:
        return Rope(parts)


def varint(number: int) -> bytes:
    """A negative number takes its 64-bit two's complement."""
    if 0 <= number < 0x80:
        return _BYTE[number]
    if 0 < number < 0x4000:
        return bytes((number & 0x7F | 0x80, number >> 7))
    if not -(1 << 63) <= number < 1 << 64:
        raise OverflowError(f"{number} does not fit 64 bits")
    number &= (1 << 64) - 1
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def tag(field: int, wire_type: int) -> bytes:
    return varint(field << 3 | wire_type)


_VARINT_TAGS = [tag(field, VARINT) for field in range(32)]
_DELIMITED_TAGS = [tag(field, DELIMITED) for field in range(32)]


def integer(field: int, number: int) -> bytes:
    return _VARINT_TAGS[field] + varint(number)


def header(field: int, length: int) -> bytes:
    return _DELIMITED_TAGS[field] + varint(length)


def blob(field: int, data: bytes) -> bytes:
    length = len(data)
    return _DELIMITED_TAGS[field] + (_BYTE[length] if length < 0x80 else varint(length)) + data


def string(field: int, text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    length = len(data)
    return _DELIMITED_TAGS[field] + (_BYTE[length] if length < 0x80 else varint(length)) + data


def untagged_strings(texts: Iterable[str]) -> list[bytes]:
    """Each with its length. A name is written several times, after different tags."""
    encoded = [text.encode("utf-8", "surrogateescape") for text in texts]
    return [(_BYTE[len(data)] if len(data) < 0x80 else varint(len(data))) + data for data in encoded]


def string_if_any(field: int, text: str) -> bytes:
    return string(field, text) if text else b""


def entry(field: int, key: str, value: str) -> bytes:
    """A StringStringEntryProto."""
    return blob(field, string(1, key) + string(2, value))


def message(field: int, content: Encoded) -> Encoded:
    if isinstance(content, bytes):
        return blob(field, content)
    return Rope((header(field, len(content)), content))


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """A number and the position after it. Raises IndexError where the data ends first, ValueError past ten bytes."""
    number = 0
    for shift in range(0, 70, 7):
        digit = data[position]
        position += 1
        number |= (digit & 0x7F) << shift
        if digit < 0x80:
            return number, position
    raise ValueError("a varint is too long")
