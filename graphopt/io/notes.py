"""Doc strings, metadata and the fields that graphopt does not interpret."""

from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from graphopt.io import wire
from graphopt.ir.notes import NO_NOTES, Notes
from graphopt.ir.tensor import decode_text


def text(field: str | bytes) -> str:
    """Protobuf hands over a string field that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else decode_text(field)


def read_entries(entries: Any) -> tuple[tuple[str, str], ...]:
    return tuple([(text(entry.key), text(entry.value)) for entry in entries])


def read_notes(proto: Any, passed_on: str = "") -> Notes:
    """The notes of a message that has both kinds. `passed_on` names a known field to treat as an unknown one."""
    doc_string, metadata = proto.doc_string, proto.metadata_props
    has_opaque = len(UnknownFieldSet(proto)) or (passed_on and getattr(proto, passed_on))
    if not (doc_string or metadata or has_opaque):
        return NO_NOTES
    return Notes(text(doc_string), read_entries(metadata), opaque_fields(proto, passed_on) if has_opaque else b"")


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
    entries = [wire.entry(metadata_field, key, value) for key, value in notes.metadata]
    return b"".join([wire.string_if_any(doc_field, notes.doc_string), *entries, notes.opaque])
