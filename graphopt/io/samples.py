"""Calibration samples: read once from their source, checked against the model, and kept on disk."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphopt.errors import UsageError, abridged, one_line, printable
from graphopt.io.feeds import load_feeds
from graphopt.io.spool import Spool
from graphopt.ir import Array, DType, Model, OptionalType, TensorType, Value

Feeds: TypeAlias = Mapping[str, Any]

SampleSource: TypeAlias = str | os.PathLike[str] | Iterable[Feeds | str | os.PathLike[str]]
"""A folder of samples, one sample's file, or any iterable of feeds or of such files."""


class Samples:
    """Feeds that match a model. They can be iterated many times, and only one is in memory at a time."""

    def __init__(self, labelled: Iterable[tuple[str, Feeds]]) -> None:
        self.labels: list[str] = []
        """What to call each sample in a message: its file, or its position."""
        self._feeds: Spool[Feeds] = Spool()
        for label, feeds in labelled:
            self.labels.append(label)
            self._feeds.append(feeds)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Feeds]:
        return iter(self._feeds)

    def select(self, positions: Collection[int]) -> Samples:
        """The samples at these positions, in their order here."""
        return Samples(pair for index, pair in enumerate(zip(self.labels, self, strict=True)) if index in positions)


def read_samples(source: SampleSource, model: Model, on_sample: Callable[[int], object] = id) -> Samples:
    """Read a source to its end. A sample that does not suit the model is refused by name."""

    def checked() -> Iterator[tuple[str, Feeds]]:
        for index, item in enumerate(_items(source)):
            on_sample(index)
            is_path = isinstance(item, str | os.PathLike)
            label = printable(os.fspath(item)) if is_path else f"sample {index}"
            feeds = load_feeds(item, model) if is_path else item
            try:
                yield label, _conformed(feeds, model)
            except UsageError as problem:
                raise UsageError(f"{label}: {problem}") from None

    samples = Samples(checked())
    if not samples:
        raise UsageError("there are no samples to calibrate on")
    return samples


def _items(source: SampleSource) -> Iterable[Any]:
    if isinstance(source, Mapping):
        return [source]
    if not isinstance(source, str | os.PathLike):
        if hasattr(source, "get_next"):  # onnxruntime's CalibrationDataReader
            return iter(source.get_next, None)
        if not isinstance(source, Iterable):
            raise UsageError(f"samples are a folder or an iterable of feeds, not {type(source).__name__}")
        return source
    folder = Path(source)
    if not folder.is_dir() or (folder / "input_0.pb").exists():
        return [folder]
    found = [
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".")
        and ((entry / "input_0.pb").exists() if entry.is_dir() else entry.suffix.lower() in (".npz", ".npy"))
    ]
    if not found:
        raise UsageError(f"{printable(str(folder))}: there is no .npz file or test_data_set folder in it")
    return sorted(found, key=lambda entry: (re.sub(r"[0-9]+", lambda m: m[0].zfill(20), entry.name), entry.name))


def _conformed(feeds: Any, model: Model) -> Feeds:
    """Entries that are not inputs, such as labels, are dropped."""
    inputs = model.graph.inputs
    required = [v.name for v in inputs if v.initializer is None and not isinstance(v.declared, OptionalType)]
    if not isinstance(feeds, Mapping):
        if len(required) != 1 or not hasattr(feeds, "__array__"):
            raise UsageError(f"a sample is a dict of arrays by input name, not {type(feeds).__name__}")
        feeds = {required[0]: feeds}
    if missing := [repr(name) for name in required if name not in feeds]:
        raise UsageError(f"it lacks the input {abridged(missing, 3)}; it has {abridged([*map(repr, feeds)], 6)}")
    return {value.name: _as_declared(feeds[value.name], value) for value in inputs if value.name in feeds}


def _as_declared(given: Any, value: Value) -> Any:
    declared = value.declared
    if not isinstance(declared, TensorType):
        return given
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as problem:
        raise UsageError(f"input {value.name!r} is not an array: {one_line(problem)}") from None
    mismatch = UsageError(f"input {value.name!r} expects {declared}, but is {array.dtype}{list(array.shape)}")
    if declared.shape is not None:
        fixed = [(axis, size) for axis, size in enumerate(declared.shape) if type(size) is int and size >= 0]
        if array.ndim != len(declared.shape) or any(array.shape[axis] != size for axis, size in fixed):
            raise mismatch
    if declared.dtype and (array := _converted(array, declared.dtype)) is None:  # type: ignore[assignment]
        raise mismatch
    # -inf is how some models take their mask.
    if declared.dtype.is_float and not np.all(array < np.inf):
        raise UsageError(f"input {value.name!r} holds {'NaN' if np.isnan(array).any() else 'infinity'}")
    return array


def _converted(array: Array, dtype: DType) -> Array | None:
    """Convert between widths of one kind. Integers for a float input are rejected: they are often unscaled pixels."""
    if array.dtype == dtype.numpy:
        return array
    if dtype is DType.STRING:
        return array.astype(object) if array.dtype.kind == "U" else None
    if array.dtype.kind not in ("f" if dtype.is_float else "iub"):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    return converted if dtype.is_float or np.array_equal(converted, array) else None
