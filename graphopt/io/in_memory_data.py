"""External data that the caller holds in memory, in place of files."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field

from graphopt.errors import ModelError
from graphopt.io.external import span_of
from graphopt.ir.tensor import Tensor


@dataclass(frozen=True)
class InMemoryData:
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    """By the name of the tensor."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By the name under which the model refers to the file."""

    def read(self, place: Mapping[str, str], needed: int) -> bytes | None:
        """The bytes that a tensor's `external_data` entries point at; None if that file was not supplied."""
        location = posixpath.normpath(place.get("location", ""))
        content = next((data for name, data in self.files.items() if posixpath.normpath(name) == location), None)
        if content is None:
            return None
        offset, length = span_of(place, needed)
        if offset + length > len(content):
            raise ModelError(f"the data given for {location!r} has {len(content)} bytes, but needs {offset + length}")
        return content[offset : offset + length]
