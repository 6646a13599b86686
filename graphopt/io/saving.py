"""Saves a model atomically: even after a crash, the path holds a complete model."""

from __future__ import annotations

import contextlib
import itertools
import os
import warnings
from pathlib import Path

from graphopt.errors import GraphoptWarning, ModelError, UsageError, printable
from graphopt.io import text_forms, wire
from graphopt.io.atomic import Draft, is_stream, reporting_failure
from graphopt.io.encoding import encode_model, to_proto
from graphopt.io.external import DataLayout
from graphopt.io.loading import load
from graphopt.io.tensors import inline
from graphopt.ir.dtype import DType
from graphopt.ir.model import Model
from graphopt.ir.tensor import Tensor

INLINE_LIMIT = wire.MAX_MESSAGE_BYTES - (1 << 20)
"""The largest model kept in one file. Parsers stop some bytes short of protobuf's limit."""

_MAX_SIZES_BYTES = 1 << 20


def save(model: Model, path: str | os.PathLike[str], *, external_data: bool | None = None) -> int:
    """Write a model, and return the bytes written. The path may be the one that the model was loaded from.

    The extension chooses the form: .json, .textproto, .onnxtxt, or binary for any other but .ort. Weights go to
    PATH.data if `external_data` is true, or if it is None and the model is past 2 GB.
    """
    if not isinstance(model, Model):
        raise UsageError(f"save takes a graphopt.Model, not {type(model).__name__}; graphopt.load makes one")
    path = Path(path)
    form = text_forms.form_for(path)
    with reporting_failure(path):
        _check_destination(model, path)
        if form is not None and external_data:
            raise UsageError(f"a model in {form} form holds its own weights; save it as .onnx for external data")
        if not external_data:
            encoded = encode_model(model)
            if len(encoded) <= INLINE_LIMIT:
                return _write(model, path, encoded if form is None else _as_text(model, encoded, form))
            if external_data is False or form is not None:
                raise ModelError(f"{len(encoded)} bytes do not fit one file; save as .onnx with external data")
        return _save_with_data(model, path)


def save_with_data_named(model: Model, path: str | os.PathLike[str], data_name: str) -> int:
    """Like `save` with external data, which goes to the file of this name beside the model."""
    path = Path(path)
    if Path(data_name).name != data_name or data_name in ("..", path.name):
        raise UsageError(f"external data needs a name of its own beside the model, with no folder, not {data_name!r}")
    with reporting_failure(path):
        _check_destination(model, path)
        if _source_needs(model, path.with_name(data_name), path) or _is_source(model, path.with_name(data_name)):
            raise ModelError(f"cannot write {data_name!r}: it is part of the source model")
        return _save_with_data(model, path, path.with_name(data_name))


def check_suffix(path: str | os.PathLike[str]) -> None:
    """onnxruntime tells its own format by the name, and would fail to read an ONNX file under it."""
    if Path(path).suffix.lower() == ".ort":
        raise UsageError(f"cannot write {printable(str(path))}: .ort is onnxruntime's own format; save it as .onnx")


def _check_destination(model: Model, path: Path) -> None:
    check_suffix(path)
    if _source_needs(model, path, path):
        raise ModelError(f"cannot write {printable(str(path))}: it holds the external data of the source model")


def _write(model: Model, path: Path, encoded: wire.Encoded) -> int:
    if is_stream(path):
        with path.open("wb") as stream:
            stream.writelines(wire.chunks(encoded))
    else:
        with Draft(path, durable=_is_source(model, path)) as draft:
            draft.write(wire.chunks(encoded), len(encoded))
            draft.publish()
    return len(encoded)


def _as_text(model: Model, encoded: wire.Encoded, form: str) -> bytes:
    """The text forms cannot hold everything, so the text is read back before it is trusted."""
    text = text_forms.format_text(to_proto(model), form)
    try:
        reread = load(text)
    except ModelError as error:
        raise ModelError(f"this model cannot be written as {form} ({error}); save it as .onnx") from None
    if wire.flatten(encode_model(reread)) != wire.flatten(encoded):
        message = f"the {form} form does not hold everything in this model exactly; .onnx does"
        warnings.warn(message, GraphoptWarning, stacklevel=3)
    return text


def _source_needs(model: Model, file: Path, destination: Path) -> bool:
    """Whether the file is external data of the model's source, and that source outlives a save to `destination`."""
    if model.origin is None or _is_source(model, destination):
        return False
    return Path(os.path.realpath(file)) in model.origin.data_files


def _is_source(model: Model, path: Path) -> bool:
    return model.origin is not None and _entry(model.origin.path) == _entry(path)


def _entry(path: Path) -> Path:
    """The folder entry that a rename would replace."""
    return Path(os.path.realpath(path.parent), path.name)


def _may_hold_sizes(tensor: Tensor) -> bool:
    """Shape inference reads such tensors, like a Split's sizes, and in onnx and onnxruntime it cannot read a file."""
    return tensor.dtype in (DType.INT32, DType.INT64) and len(tensor.shape) == 1 and tensor.nbytes <= _MAX_SIZES_BYTES


def _encode_with_data(model: Model, data_path: Path) -> tuple[wire.Encoded, wire.Rope]:
    layout = DataLayout(data_path.name)
    encoded = encode_model(model, lambda tensor: inline(tensor) if _may_hold_sizes(tensor) else layout(tensor))
    if len(encoded) > INLINE_LIMIT:
        raise ModelError("the model is past 2 GB even without its dense weights, and protobuf cannot hold it")
    return encoded, layout.content()


def _save_with_data(model: Model, path: Path, data_path: Path | None = None) -> int:
    if is_stream(path):
        raise ModelError(f"cannot write external data beside {printable(str(path))}, which is not a regular file")
    suffixes = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    free = (file for file in candidates if not _source_needs(model, file, path) and not file.is_dir())
    data_path = data_path or next(free)
    encoded, data = _encode_with_data(model, data_path)
    if not len(data):
        return _write(model, path, encoded)
    durable = _is_source(model, path)
    with Draft(data_path, ".data", durable=durable) as data_draft, Draft(path, durable=durable) as model_draft:
        data_draft.write(wire.chunks(data), len(data))
        model_draft.write(wire.chunks(encoded), len(encoded))
        if path.exists() and data_path.exists():
            _swap(model, model_draft, data_draft)
        else:
            data_draft.publish()
            model_draft.publish()
    return len(encoded) + len(data)


def _swap(model: Model, model_draft: Draft, data_draft: Draft) -> None:
    """Replace two files of which one reads the other, though a rename replaces only one.

    An interim model, which reads the new data under its temporary name, frees the data's proper name. After every
    step, the path holds either the old model with the old data or the new model with the new data.
    """
    encoded, data = _encode_with_data(model, data_draft.path)
    durable = model_draft.durable
    with (
        Draft(model_draft.target, durable=durable) as interim,
        Draft(data_draft.target, durable=durable) as second_name,
    ):
        interim.write(wire.chunks(encoded), len(encoded))
        try:
            data_draft.keep = True
            interim.publish()
            with contextlib.suppress(OSError):
                os.link(data_draft.path, second_name.path)
            if not second_name.path.exists():  # a file system without hard links
                second_name.write(wire.chunks(data), len(data))
            second_name.publish()
            model_draft.publish()
        finally:  # what is on disk tells how far it got, wherever an interrupt came
            data_draft.keep = not interim.path.exists() and model_draft.path.exists()
