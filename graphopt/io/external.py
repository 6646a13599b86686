"""External data: reading it from the model's folder, and laying it out for writing."""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from graphopt.errors import ModelError
from graphopt.io import wire
from graphopt.io.windows import open_replaceable
from graphopt.ir.storage import MappedRange, spill
from graphopt.ir.tensor import Tensor

MAPPED_FILE_BYTES = 1 << 20
"""A smaller file is read into memory, so later changes to the file cannot affect the model."""

_MAX_MAPPINGS = 128  # each holds a file descriptor, of which a process may have as few as 256
_HUB_MARKER = ".huggingface-shared-blobs"


class _DataFile(NamedTuple):
    size: int
    content: bytes | MappedRange

    def part(self, offset: int, length: int) -> bytes | MappedRange:
        if isinstance(self.content, bytes):
            return self.content[offset : offset + length]
        return MappedRange(self.content.mapping, self.content.offset + offset, length)


class DataFolder:
    """The one folder from which a model may take external data."""

    def __init__(self, folder: Path, model: Path | None = None) -> None:
        """If `model` is a link, links in the folder may also lead to where that one does, as in onnxruntime."""
        self._folder = Path(os.path.realpath(folder))
        self._link_targets = [self._folder, *([Path(os.path.realpath(model)).parent] if model else [])]
        self._by_location: dict[str, _DataFile] = {}
        self._by_path: dict[Path, _DataFile] = {}
        self._mappings = 0

    @property
    def sizes(self) -> dict[Path, int]:
        """The files that have been read, with links resolved."""
        return {path: file.size for path, file in self._by_path.items()}

    def read(self, place: Mapping[str, str], needed: int) -> bytes | MappedRange:
        """The bytes that a tensor's `external_data` entries point at."""
        location = place.get("location", "")
        offset, length = span_of(place, needed)
        if location not in self._by_location:
            self._by_location[location] = self._open(location)
        file = self._by_location[location]
        if offset + length > file.size:
            raise ModelError(
                f"its external data file {location!r} is truncated after {file.size} bytes, "
                f"and needs at least {offset + length}; copy or download it again"
            )
        return file.part(offset, length)

    def _open(self, location: str) -> _DataFile:
        path = self._resolve(location)
        try:
            if path not in self._by_path:
                if not stat.S_ISREG(path.stat().st_mode):
                    raise ModelError(f"its external data {location!r} is not a regular file")
                self._by_path[path] = self._load(path, location)
        except FileNotFoundError:
            raise ModelError(f"its external data file {location!r} is missing; put it beside the model") from None
        except OSError as error:
            raise ModelError(f"cannot read its external data file {location!r}: {error.strerror}") from None
        return self._by_path[path]

    def _load(self, path: Path, location: str) -> _DataFile:
        with open(path, "rb", opener=open_replaceable) as file:
            size = os.fstat(file.fileno()).st_size
            if size < MAPPED_FILE_BYTES:
                data = file.read()
                if data.startswith(b"version https://git-lfs"):
                    raise ModelError(f"its external data file {location!r} is a Git LFS pointer; run `git lfs pull`")
                return _DataFile(len(data), data)
            region = MappedRange(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), 0, size)
        self._mappings += 1
        if self._mappings > _MAX_MAPPINGS:
            return _DataFile(size, spill(region.view()) or region)
        return _DataFile(size, region)

    def _resolve(self, location: str) -> Path:
        if not location or "\0" in location:
            raise ModelError(f"{location!r} is not a valid name for an external data file")
        named = Path(os.path.normpath(self._folder / location))
        path = Path(os.path.realpath(self._folder / location))
        by_name = not os.path.isabs(location) and named.is_relative_to(self._folder)
        allowed = (path.is_relative_to(home) or _is_hub_blob(path, home) for home in self._link_targets)
        if not by_name or not any(allowed):
            how = "is a link that leads" if by_name else "lies"
            raise ModelError(
                f"its external data {location!r} {how} outside the model's folder; "
                "keep the file itself in that folder, under a relative name"
            )
        return path


def _is_hub_blob(path: Path, folder: Path) -> bool:
    """Whether a Hugging Face cache keeps the file for a model in this folder.

    CACHE/REPOSITORY/snapshots/... links to REPOSITORY/blobs/ETAG, which may in turn link to CACHE/blobs/XX/HASH.
    """
    if path.parent.name == "blobs":
        repository = path.parent.parent
        return repository / "snapshots" in folder.parents or _is_shared_store(folder.parent, repository)
    return _is_shared_store(path.parent.parent, folder)


def _is_shared_store(store: Path, folder: Path) -> bool:
    """Whether it is the store of the cache that holds the folder."""
    return store.name == "blobs" and store.parent in folder.parents and os.path.isfile(store / _HUB_MARKER)


def span_of(place: Mapping[str, str], needed: int) -> tuple[int, int]:
    """The offset and the length that a tensor's `external_data` entries give."""
    return _count(place, "offset"), _count(place, "length") or needed


def _count(place: Mapping[str, str], key: str) -> int:
    digits = place.get(key, "0")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 20):
        raise ModelError(f"the {key} of its external data is {digits[:40]!r}, which is not a number of bytes")
    return int(digits)


class DataLayout:
    """The Placement that lays tensors out in one external file."""

    # Runtimes map large tensors, which on Windows takes a multiple of 64 KiB.
    _MAPPED_BYTES, _MAPPED_ALIGNMENT, _ALIGNMENT = 1 << 20, 64 << 10, 16

    def __init__(self, location: str) -> None:
        self._location = wire.entry(13, "location", location)
        self._parts: list[bytes | Tensor] = []
        self._size = 0

    def __call__(self, tensor: Tensor) -> bytes:
        length = tensor.nbytes
        padding = -self._size % (self._MAPPED_ALIGNMENT if length >= self._MAPPED_BYTES else self._ALIGNMENT)
        offset = self._size + padding
        self._parts += bytes(padding), tensor
        self._size = offset + length
        span = wire.entry(13, "offset", str(offset)) + wire.entry(13, "length", str(length))
        return self._location + span + wire.integer(14, 1)

    def content(self) -> wire.Rope:
        return wire.Rope(self._parts)
