"""Doc strings and metadata: annotations that do not affect what a model computes."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Notes:
    """A doc string, metadata, and the serialized protobuf fields that graphopt does not interpret."""

    doc_string: str = ""
    metadata: Sequence[tuple[str, str]] = ()
    opaque: bytes = b""
    name: str = ""
    """The name of a tensor in an attribute, to which nothing refers."""


NO_NOTES = Notes()
