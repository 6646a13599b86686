"""Named values in files: .npz and .npy, and onnx's test_data_set folders. Nothing is unpickled."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from graphopt.errors import ModelError, UsageError, printable
from graphopt.io.atomic import atomic_write
from graphopt.io.external import DataFolder
from graphopt.io.notes import text
from graphopt.io.tensors import TensorReader
from graphopt.ir.dtype import Array, DType
from graphopt.ir.model import Model
from graphopt.ir.protos import TensorProto
from graphopt.ir.types import OptionalType, SequenceType, TensorType, Type
from graphopt.ir.value import Value


def load_feeds(path: str | os.PathLike[str], model: Model) -> dict[str, Any]:
    """Load input values from a file or folder, by input name. The session checks their types and shapes.

    Arrays without names (a .npy file, or `arr_0`, `arr_1`, ... in a .npz) go to the required inputs in order.
    """
    path = Path(path)
    try:
        return _read_folder(path, model) if path.is_dir() else _read_numpy(path, model)
    except FileNotFoundError:
        problem = "no such file"
    except OSError as error:
        problem = f"cannot read it: {error.strerror or error}"
    except (ModelError, UsageError) as error:
        problem = str(error)
    raise UsageError(f"{printable(str(path))}: {problem}")


def _required(model: Model) -> list[Value]:
    return [value for value in model.graph.inputs if value.initializer is None]


def _read_numpy(path: Path, model: Model) -> dict[str, Any]:
    arrays = _arrays(path)
    inputs = {value.name: value for value in model.graph.inputs}
    by_position = [f"arr_{index}" for index in range(len(arrays))]
    if arrays and set(arrays) == set(by_position) and not arrays.keys() <= inputs.keys():
        names = [value.name for value in _required(model)] or list(inputs)
        if len(names) != len(arrays):
            raise UsageError(
                f"it holds {len(arrays)} unnamed array(s), but the model's inputs are {names}; "
                "save them by name with numpy.savez"
            )
        arrays = {name: arrays[key] for name, key in zip(names, by_position, strict=True)}
    return {name: _restored(array, inputs.get(name)) for name, array in arrays.items()}


def _arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise UsageError("feeds must be a .npz file, a .npy file or a test_data_set folder")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # zipfile, zlib and NumPy's header parser each have errors of their own
            if "allow_pickle" in str(error):
                raise UsageError("it holds Python objects, which are never unpickled; save plain arrays") from None
            raise UsageError(f"the file is damaged or truncated ({printable(str(error))[:120]})") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise UsageError("this zip archive holds files that are not NumPy arrays; write it with numpy.savez")
    return arrays


def _restored(array: Array, value: Value | None) -> Array:
    """Undo what NumPy's files do to strings, to byte order and to types such as bfloat16."""
    if array.dtype.kind in "SU":
        return np.array([text(item) for item in array.ravel().tolist()], object).reshape(array.shape)
    declared = value.declared if value else None
    if array.dtype.kind == "V" and isinstance(declared, TensorType) and declared.dtype >= DType.BFLOAT16:
        wanted = declared.dtype.numpy
        return array.view(wanted) if wanted.itemsize == array.itemsize else array
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_folder(folder: Path, model: Model) -> dict[str, Any]:
    files = {int(m[1]): file for file in folder.iterdir() if (m := re.fullmatch(r"input_([0-9]+)\.pb", file.name))}
    required, inputs = _required(model), {value.name: value for value in model.graph.inputs}
    if not files and required:
        raise UsageError("there is no input_0.pb in this folder; give one test_data_set folder")
    positions = required if len(files) <= len(required) else list(inputs.values())
    tensors, read = TensorReader(folder=DataFolder(folder)), []
    for index, file in sorted(files.items()):
        if index >= len(positions):
            raise UsageError(f"there is an {file.name}, but the model has {len(positions)} input(s)")
        try:
            name, content = _read_value(file.read_bytes(), positions[index].declared, tensors)
        except DecodeError:
            raise UsageError(f"{file.name} is damaged, or is not what input {positions[index].name!r} takes") from None
        read.append((name, positions[index].name, content))
    stated = {name for name, _, _ in read}
    named = len(stated) == len(read) and stated <= inputs.keys()
    return {name if named else placed: content for name, placed, content in read}


def _read_value(data: bytes, declared: Type | None, tensors: TensorReader) -> tuple[str, Any]:
    proto: Any
    if declared is None or isinstance(declared, TensorType):
        proto = TensorProto.FromString(data)
    else:
        import onnx

        kinds: dict[type, Any] = {SequenceType: onnx.SequenceProto, OptionalType: onnx.OptionalProto}
        proto = kinds.get(type(declared), onnx.MapProto).FromString(data)
    return text(proto.name), _content(proto, tensors)


def _content(proto: Any, tensors: TensorReader) -> Any:
    """An array, or a list, dict or None made of them."""
    kind = proto.DESCRIPTOR.name
    if kind == "TensorProto":
        return tensors.read(proto).numpy().copy()
    if kind == "SparseTensorProto":
        raise UsageError("sparse tensors cannot be fed")
    if kind == "MapProto":
        keys, values = [*proto.keys, *map(text, proto.string_keys)], _content(proto.values, tensors)
        if len(keys) != len(values):
            raise UsageError(f"a map has {len(keys)} keys and {len(values)} values")
        return dict(zip(keys, values, strict=True))
    held = [content for field, content in proto.ListFields() if field.message_type is not None]
    if kind == "SequenceProto":
        return [_content(item, tensors) for items in held for item in items]
    return _content(held[0], tensors) if held else None


def save_arrays(named: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write an .npz file. numpy.savez takes names as keywords, and would mistake one called `file` for its own."""
    import zipfile

    pairs = [pair for name, result in named.items() for pair in _flattened(name, result)]
    if len(dict(pairs)) < len(pairs):
        raise UsageError("an item of a sequence would be saved under another output's name; choose with --outputs")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in pairs:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _flattened(name: str, result: Any) -> Iterator[tuple[str, Any]]:
    """An .npz file holds only arrays, so the items of a sequence or a map go under `name.0` or `name.key`."""
    if isinstance(result, list | dict):
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _flattened(f"{name}.{key}", item)
    elif result is not None:
        array = np.asarray(result)
        yield name, array.astype(str) if array.dtype == object else array
