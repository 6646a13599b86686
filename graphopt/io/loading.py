"""Loads a model from a file, from bytes or from a proto."""

from __future__ import annotations

import io
import mmap
import os
import stat
from pathlib import Path
from typing import IO, TypeAlias

from google.protobuf.message import DecodeError

from graphopt.collector import fewer_collections
from graphopt.errors import ModelError, UsageError, printable
from graphopt.io import diagnosis, text_forms, wire
from graphopt.io.decoding import decode_model
from graphopt.io.external import MAPPED_FILE_BYTES, DataFolder
from graphopt.io.in_memory_data import InMemoryData
from graphopt.io.scanner import Malformed, Scanner
from graphopt.io.tensors import TensorReader
from graphopt.io.windows import open_replaceable
from graphopt.ir.model import Model, Origin
from graphopt.ir.protos import ModelProto
from graphopt.ir.registry import Registry
from graphopt.ir.storage import MappedRange

StrPath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = StrPath | bytes | bytearray | memoryview | ModelProto

_Cuts: TypeAlias = dict[bytes, bytes | MappedRange]


def load(
    source: Source, *, strict: bool = False, data_folder: StrPath | None = None, registry: Registry | None = None
) -> Model:
    """Read a model from a path, from bytes or from a ModelProto. Raises ModelError for one that is not valid.

    Large weights stay in their file until they are read, so do not overwrite it in place while the model is in use;
    `save` never does. `strict` refuses initializers that share a name, instead of warning and taking the last.
    `data_folder` is where external data is, by default the folder of the model's file. `registry` defines the
    operators from outside the standard.
    """
    model = load_with(InMemoryData(), source, strict=strict, data_folder=data_folder)
    if registry is not None:
        model.registry = registry
    return model


def load_with(
    supplied: InMemoryData, source: Source, *, strict: bool = False, data_folder: StrPath | None = None
) -> Model:
    """Like `load`. The files of the external data that is `supplied` are not opened, and need not exist."""
    folder = None if data_folder is None else DataFolder(Path(data_folder))
    with fewer_collections():
        if isinstance(source, str | os.PathLike):
            return _load_file(Path(source), folder, supplied, strict)
        cuts: _Cuts = {}
        if isinstance(source, bytes | bytearray | memoryview):
            source, cuts = _parse_bytes(bytes(source))
        elif not isinstance(source, ModelProto):
            raise UsageError(f"a model is loaded from a path, bytes or a ModelProto, not from {type(source).__name__}")
        return decode_model(source, TensorReader(cuts, folder, supplied), strict=strict)


def _load_file(path: Path, folder: DataFolder | None, supplied: InMemoryData, strict: bool) -> Model:
    try:
        try:
            proto, cuts, size = _parse_file(path)
        except FileNotFoundError:
            raise ModelError("the symbolic link is broken" if path.is_symlink() else "no such file") from None
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror}") from None
        folder = folder or DataFolder(path.parent, path)
        model = decode_model(proto, TensorReader(cuts, folder, supplied), strict=strict)
    except ModelError as error:
        raise type(error)(f"{printable(str(path))}: {error}") from None
    model.origin = Origin(path.absolute(), tuple(folder.sizes), size + sum(folder.sizes.values()))
    return model


def _parse_file(path: Path) -> tuple[ModelProto, _Cuts, int]:
    if "\0" in str(path):
        raise FileNotFoundError
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ModelError("this is a folder; give the model's file in it")
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISFIFO(status.st_mode):
        raise ModelError("this is a device or a socket, not a file")
    with open(path, "rb", opener=open_replaceable) as file:
        size = os.fstat(file.fileno()).st_size
        if size < MAPPED_FILE_BYTES or not file.seekable():
            data = file.read()
            return *_parse_bytes(data), len(data)
        proto, scanner = _parse(file, size)
        if not scanner.cuts:
            return proto, {}, size
        mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    return proto, {token: MappedRange(mapping, *span) for token, span in scanner.cuts.items()}, size


def _parse_bytes(data: bytes) -> tuple[ModelProto, _Cuts]:
    proto, scanner = _parse(io.BytesIO(data), len(data))
    return proto, {token: data[start : start + length] for token, (start, length) in scanner.cuts.items()}


def _parse(file: IO[bytes], size: int) -> tuple[ModelProto, Scanner]:
    head, scanner = file.read(diagnosis.HEAD_BYTES), Scanner(file, size)
    if problem := diagnosis.foreign_format(head):
        raise ModelError(problem)
    may_be_text = text_forms.is_text(head) and size <= wire.MAX_MESSAGE_BYTES
    try:
        proto = ModelProto.FromString(scanner.skeleton())
        # Fields may come in any order, so a binary model can start with a long doc string.
        if not may_be_text or proto.HasField("ir_version"):
            return proto, scanner
    except (Malformed, DecodeError, UnicodeDecodeError) as error:
        if not may_be_text:
            raise ModelError(diagnosis.damage(head, size, error)) from None
    file.seek(0)
    return text_forms.parse_text(file.read()), scanner
