"""Generates valid feeds for a model: indices in range, masks of 0 and 1, and sizes that it accepts."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphopt.errors import UsageError, one_line, unknown_name
from graphopt.ir import DType, MapType, Model, OptionalType, SequenceType, TensorType, Type, Value
from graphopt.ir.dims import label_of
from graphopt.runtime.samples.values import Usage, far_positions, sample_array
from graphopt.runtime.samples.work import Workload
from graphopt.shapes import infer_shapes

Feeds: TypeAlias = dict[str, Any]

LENGTHS = (32, 64, 128, 224, 256, 512, 576, 1024, 16_000, 8, 3, 1)
"""Tried in turn when a model refuses a size: multiples of the usual strides, then the usual windows of audio."""

_LARGE_LENGTHS = (16_384, 4096, 1024, 512, 256)

MAX_ELEMENTS = 1 << 27
_MAX_GUESSED_ELEMENTS = 1 << 21


class _Sizing(NamedTuple):
    batch: int
    length: int
    middle_is_batch: bool = False
    """Whether an unnamed axis that is neither first nor last is a batch, as in a recurrent state."""
    total: str = ""
    """The name of an axis that is the sum of two others, as a decoder's mask covers the past and the new tokens."""
    alone: str = ""
    """The name of the only axis that has the length, as a decoder's past may. The others have the usual one."""


class FeedSampler:
    """Makes feeds for a model's inputs. `sizes` fixes dimensions by name, and `shapes` fixes whole inputs.

    Inputs with a default are left to it. The model is not changed.
    """

    def __init__(
        self, model: Model, sizes: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        model = model.copy()
        infer_shapes(model)
        self._graph = model.graph
        self._inputs = [value for value in model.graph.inputs if value.initializer is None]
        self._usages = {value: Usage.of(value) for value in self._inputs}
        self._sizes, self._shapes = dict(sizes or {}), dict(shapes or {})
        labelled = [_labels(value.declared) for value in self._inputs]
        self._labels = list(dict.fromkeys(label for labels in labelled for label in labels if label))
        self._batches = {labels[0] for labels in labelled if len(labels) > 1 and labels[0] not in ("", *labels[1:])}
        self._batches = {label for label in self._labels if "batch" in label.lower()} or self._batches
        for name in self._sizes.keys() - self._labels:
            raise unknown_name("dimension", name, self._labels)
        for name in self._shapes.keys() - {value.name for value in self._inputs}:
            raise unknown_name("input", name, [value.name for value in self._inputs])

    def sample(self, batch: int = 1, length: int = LENGTHS[0], seed: int = 0) -> Feeds:
        """Feeds with `batch` on the batch axes and `length` on the other dynamic ones. The model may refuse them."""
        return self._feeds(_Sizing(batch, length), seed)

    def search(self, run: Callable[[Feeds], object], batch: int = 1, length: int = LENGTHS[0], seed: int = 0) -> Feeds:
        """Feeds on which `run` raises nothing: at the given sizes if possible, else at others. UsageError if none."""
        tried: set[object] = set()
        first = None
        for sizing in self._sizings(batch, [length, *LENGTHS]):
            shapes = tuple(self._shape(value, sizing) for value in self._inputs)
            if shapes in tried or (tried and max(map(math.prod, shapes), default=0) > _MAX_GUESSED_ELEMENTS):
                continue
            tried.add(shapes)
            feeds = self._feeds(sizing, seed)
            try:
                run(feeds)
            except Exception as problem:  # `run` may be another runtime's, with errors of its own
                first = first or problem
            else:
                return feeds
        cause = one_line(first or "")
        raise UsageError(f"the model runs on none of the generated feeds, so it needs real ones ({cause})") from first

    def several(self, run: Callable[[Feeds], object], count: int = 3, seed: int = 0) -> list[Feeds]:
        """`count` sets of feeds that `run` accepts, of other contents and, where the model allows, other sizes."""
        wishes = itertools.cycle([(1, 32), (2, 64), (3, 7), (1, 1), (2, 96)])
        return [self.search(run, *next(wishes), seed=seed + index) for index in range(count)]

    def large(self, run: Callable[[Feeds], object], seed: int = 0) -> Feeds | None:
        """Feeds that `run` accepts, as long as is cheap to run and with large positions. None if neither can be had."""
        for feeds in self._large_feeds(seed):
            with contextlib.suppress(Exception):  # `run` may be another runtime's, with errors of its own
                run(feeds)
                return feeds
        return None

    def _large_feeds(self, seed: int) -> Iterator[Feeds]:
        positions = [value for value in self._inputs if self._usages[value].is_position]
        workload, tried = Workload(self._graph), set()
        for sizing in self._large_sizings():
            shapes = {value: self._shape(value, sizing) for value in self._inputs}
            is_long = any(shape != self._shape(v, sizing._replace(length=LENGTHS[0])) for v, shape in shapes.items())
            if (key := tuple(shapes.values())) in tried or not (is_long or positions):
                continue
            tried.add(key)
            if is_long and not workload.is_affordable(shapes, sizing.length):
                continue
            feeds = self._feeds(sizing, seed)
            if positions:
                yield feeds | {value.name: far_positions(value.dtype, shapes[value]) for value in positions}
            if is_long:
                yield feeds

    def _large_sizings(self) -> Iterator[_Sizing]:
        data = (label for value in self._inputs if not self._usages[value].is_mask for label in _labels(value.declared))
        named = [label for label in dict.fromkeys(data) if label and label not in self._batches][:4]
        for length, alone in itertools.product([*_LARGE_LENGTHS, LENGTHS[0]], ["", *named]):
            yield from (sizing._replace(alone=alone) for sizing in self._sizings(1, [length]))

    def _sizings(self, batch: int, lengths: Sequence[int]) -> Iterator[_Sizing]:
        free = [label for label in self._labels if label not in self._batches and label not in self._sizes]
        masks = {_labels(value.declared)[-1] for value in self._inputs if self._usages[value].is_mask and value.rank}
        totals = sorted(free, key=lambda label: label not in masks)[:4] if len(free) > 2 else []
        likely = [label for label in totals if label in masks]
        for rows, size in itertools.product(dict.fromkeys([batch, 1]), dict.fromkeys(lengths)):
            for total, middle_is_batch in itertools.product(dict.fromkeys([*likely, "", *totals]), (False, True)):
                yield _Sizing(rows, size, middle_is_batch, total)

    def _shape(self, value: Value, sizing: _Sizing) -> tuple[int, ...]:
        if value.name in self._shapes:
            return tuple(self._shapes[value.name])
        declared, required = _tensor_in(value.declared), _required_sizes(value)
        if declared is None or declared.shape is None:
            return (sizing.batch, required.get(-1, sizing.length))
        rank, shape = len(declared.shape), []
        for axis, (dim, label) in enumerate(zip(declared.shape, _labels(declared), strict=True)):
            if isinstance(dim, int) and dim >= 0:
                shape.append(dim)
            elif label not in self._sizes and (size := required.get(axis) or required.get(axis - rank)):
                shape.append(size)
            elif label:
                shape.append(self._size(label, sizing))
            else:
                is_batch = axis < rank - 1 and (axis == 0 or sizing.middle_is_batch)
                shape.append(sizing.batch if is_batch else sizing.length)
        return tuple(shape)

    def _size(self, label: str, sizing: _Sizing) -> int:
        if label in self._sizes:
            return self._sizes[label]
        if label.isdecimal() and len(label) < 10:
            return int(label)
        if len(terms := re.split(r"\s*\+\s*", label)) > 1:
            return sum(self._size(term, sizing) for term in terms)
        if label == sizing.total:
            others = [other for other in self._labels if other != label and other not in self._batches]
            return sum(self._size(other, sizing._replace(total="")) for other in others[:2])
        if label in self._batches:
            return sizing.batch
        return sizing.length if sizing.alone in ("", label) else LENGTHS[0]

    def _feeds(self, sizing: _Sizing, seed: int) -> Feeds:
        rng = np.random.default_rng(seed)
        shapes = {value: self._shape(value, sizing) for value in self._inputs}
        if sum(map(math.prod, shapes.values())) > MAX_ELEMENTS:
            raise UsageError(f"generated feeds for this model would hold more than {MAX_ELEMENTS} elements")
        length = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=sizing.length)

        def make(value: Value, declared: Type | None) -> Any:
            match declared:
                case TensorType(dtype):
                    return sample_array(self._usages[value], dtype or DType.FLOAT, shapes[value], length, rng)
                case OptionalType(element):
                    return make(value, element)
                case SequenceType(element):
                    return [make(value, element) for _ in range(sizing.batch + 1)]
                case MapType(key, TensorType(dtype)):
                    items = sample_array(Usage(), dtype, (3,), length, rng).tolist()
                    return {str(index) if key is DType.STRING else index: item for index, item in enumerate(items)}
            raise UsageError(f"cannot generate a feed for the input {value.name!r} of type {declared}")

        return {value.name: make(value, value.declared) for value in self._inputs}


def _tensor_in(declared: Type | None) -> TensorType | None:
    while isinstance(declared, OptionalType | SequenceType):
        declared = declared.element
    return declared if isinstance(declared, TensorType) else None


def _labels(declared: Type | None) -> list[str]:
    """Each axis's name; "" where it is fixed or has none."""
    tensor = _tensor_in(declared)
    return ["" if isinstance(dim, int) else label_of(dim) or "" for dim in (tensor and tensor.shape) or ()]


def _required_sizes(value: Value) -> dict[int, int]:
    """The sizes, by axis, that inference found or that a weight applied straight to the input dictates."""
    required = {}
    for axis, dim in enumerate(value.shape or ()):
        if isinstance(dim, int):  # declared with a name, such as a cache's head size, but forced by the graph
            required[axis] = dim
    for node in value.users:
        weight = node.input(1) if node.input(0) is value else None
        shape = weight.constant.shape if weight and weight.constant else ()
        if node.op == "Conv" and len(shape) > 2:
            required[1] = shape[1] * node.get("group", 1)
        elif node.op == "MatMul" and len(shape) > 1:
            required[-1] = shape[-2]
        elif node.op == "Gemm" and len(shape) == 2:
            required[0 if node.get("transA") else 1] = shape[1 if node.get("transB") else 0]
    return required
