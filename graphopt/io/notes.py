"""Doc strings, metadata and the fields that graphopt does not interpret."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from graphopt.io import wire
from graphopt.ir.notes import NO_NOTES, Notes
from graphopt.ir.protos import NodeProto
from graphopt.ir.tensor import decode_text

_NODE_METADATA = 9
_PROVIDER = "graphopt.provider"


def text(field: str | bytes) -> str:
    """Protobuf hands over a string field that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else decode_text(field)


def read_entries(entries: Any) -> tuple[tuple[str, str], ...]:
    return tuple([(text(entry.key), text(entry.value)) for entry in entries])


class _NodeMetadata(Sequence[tuple[str, str]]):
    """Stays serialized until it is read. Exporters put stack traces on every node, and mostly they are only saved."""

    __slots__ = ("serialized",)

    def __init__(self, entries: Any) -> None:
        self.serialized = NodeProto(metadata_props=entries).SerializeToString()

    def _entries(self) -> tuple[tuple[str, str], ...]:
        return read_entries(NodeProto.FromString(self.serialized).metadata_props)

    def __getitem__(self, index: Any) -> Any:
        return self._entries()[index]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | _NodeMetadata) and self._entries() == tuple(other)

    def __hash__(self) -> int:
        return hash(self._entries())

    def __repr__(self) -> str:
        return repr(self._entries())


def read_notes(proto: Any, passed_on: str = "") -> Notes:
    """The notes of a message that has both kinds. `passed_on` names a known field to treat as an unknown one."""
    doc_string, metadata = proto.doc_string, proto.metadata_props
    has_opaque = len(UnknownFieldSet(proto)) or (passed_on and getattr(proto, passed_on))
    if not (doc_string or metadata or has_opaque):
        return NO_NOTES
    entries = _NodeMetadata(metadata) if metadata and isinstance(proto, NodeProto) else read_entries(metadata)
    return Notes(text(doc_string), entries, opaque_fields(proto, passed_on) if has_opaque else b"")


def split_provider(notes: Notes) -> tuple[Notes, str]:
    """A node's notes without the entry that names its provider, and that name."""
    metadata = notes.metadata
    if type(metadata) is _NodeMetadata and _PROVIDER.encode() not in metadata.serialized:
        return notes, ""
    if not (provider := dict(metadata).get(_PROVIDER)):
        return notes, ""
    return replace(notes, metadata=tuple(entry for entry in metadata if entry[0] != _PROVIDER)), provider


def encode_provider(provider: str) -> bytes:
    return wire.entry(_NODE_METADATA, _PROVIDER, provider)


def read_attribute_notes(proto: Any) -> Notes:
    if proto.doc_string or len(UnknownFieldSet(proto)):
        return Notes(text(proto.doc_string), (), opaque_fields(proto))
    return NO_NOTES


def opaque_fields(proto: Any, passed_on: str = "") -> bytes:
    rest = type(proto)()
    rest.CopyFrom(proto)
    for field in proto.DESCRIPTOR.fields:
        if field.name != passed_on:
            rest.ClearField(field.name)
    serialized: bytes = rest.SerializeToString()
    return serialized


def encode_notes(notes: Notes, doc_field: int, metadata_field: int) -> bytes:
    if notes is NO_NOTES:
        return b""
    if type(notes.metadata) is _NodeMetadata and metadata_field == _NODE_METADATA:
        entries = [notes.metadata.serialized]
    else:
        entries = [wire.entry(metadata_field, key, value) for key, value in notes.metadata]
    return b"".join([wire.string_if_any(doc_field, notes.doc_string), *entries, notes.opaque])
