"""Detects runs that say nothing about a rewrite: ill-typed ones, and those whose result ONNX leaves undefined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array, DType, Node, Shape, TensorType
from graphopt.ir.conformance import type_problem
from graphopt.ir.traits import Trait
from graphopt.runtime.executor import RunStopped, WorkLimit

MAX_SIZE = 4200
"""A generated model may not ask for an axis longer than this."""

_MAX_FACTOR = 256
_HALF_PRODUCT = 2.0**13
MAX_STEPS, _MAX_ELEMENTS = 5000, 1 << 22


class Undefined(ValueError):
    """The node has no defined result on these inputs."""


class ShortAndDefined(WorkLimit):
    """Stops a run that takes long, contradicts a body's declarations, or leaves the shape of a scan output open."""

    def __init__(self) -> None:
        super().__init__(MAX_STEPS, _MAX_ELEMENTS)

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        super().after(node, inputs, outputs)
        for value, result in zip(node.outputs, outputs, strict=False) if node.graph.parent else ():
            shape = value.declared.shape if isinstance(value.declared, TensorType) else None
            if shape is not None and not _fits(np.shape(result), shape):
                raise RunStopped("a body gives another shape than it declares")
        if node.op == "Loop" and any(not len(scanned) for scanned in outputs[max(len(node.inputs) - 2, 0) :]):
            raise RunStopped("a Loop with scan outputs ran zero iterations")
        if node.op == "Scan" and node.opset >= 9:
            count = node.get("num_scan_inputs")
            if any(np.shape(first) != np.shape(last) for first, last in zip(inputs[:-count], outputs, strict=False)):
                raise RunStopped("a Scan's state changes its shape")
            is_empty = not inputs[-count].shape[node.get("scan_input_axes", [0])[0]]
            if is_empty and len(outputs) > len(inputs) - count:
                raise RunStopped("a Scan with scan outputs ran zero iterations")


def _fits(sizes: Sequence[int], declared: Shape) -> bool:
    fixed = (dim == size for size, dim in zip(sizes, declared, strict=False) if isinstance(dim, int) and dim >= 0)
    return len(sizes) == len(declared) and all(fixed)


def require_defined(node: Node, inputs: Sequence[Any]) -> None:
    require_specified(node, inputs)
    _require_small_result(node, inputs)
    _require_room_to_sum(node, inputs)


def require_specified(node: Node, inputs: Sequence[Any]) -> None:
    """Raises Undefined unless ONNX says what the node gives for these inputs."""
    dtypes = [DType.of(item.dtype) if isinstance(item, np.ndarray) else DType.UNDEFINED for item in inputs]
    if problem := type_problem(node, dtypes):  # NumPy would promote, where any other runtime refuses
        raise Undefined(problem)
    op, first = node.op, inputs[0] if inputs else None
    for slot, rank in definition.input_ranks.items() if (definition := node.definition) else ():
        if slot < len(inputs) and inputs[slot] is not None and inputs[slot].ndim != rank:
            raise Undefined(f"input {slot} must have rank {rank}")
    if op == "BatchNormalization" and node.get("spatial") != 0:
        channels = inputs[0].shape[1:2] or (1,)
        if any(item.shape != channels for item in inputs[1:]):
            raise Undefined("the statistics must have one number for each channel")
    if op == "Split" and node.opset >= 18 and node.input(1) is None and "num_outputs" not in node.attributes:
        raise Undefined("it needs `split` or `num_outputs`")
    if op in ("QuantizeLinear", "DequantizeLinear"):
        _require_fitting_scales(*inputs)
    if op == "Slice" and len({np.size(item) for item in inputs[1:] if item is not None}) > 1:
        raise Undefined("its lists differ in length")
    if op in ("Squeeze", "Unsqueeze") and node.opset < 11 and min(node.get("axes") or [0]) < 0:
        raise Undefined("negative axes need opset 11")
    if _predates_broadcasting(node) and len({item.shape for item in inputs}) > 1:
        raise Undefined("it does not broadcast at this opset")
    if op == "QuantizeLinear" and not inputs[1].all():
        raise Undefined("a scale is zero")
    if op == "Attention" and len({item.shape[:1] for item in inputs[:3]}) > 1:
        raise Undefined("the batch is not broadcast")
    if not isinstance(first, np.ndarray):
        return
    if first.dtype.kind == "f":
        if op in ("Cast", "CastLike"):
            _require_in_range(first, DType(node.get("to")) if op == "Cast" else DType.of(inputs[1].dtype))
        elif Trait.ORDERS in node.traits and np.isnan(first).any():
            raise Undefined("NaN has no order")
    elif first.dtype.kind in "iu":
        if op in ("Div", "Mod") and not inputs[1].all():
            raise Undefined("an integer is divided by zero")
        if op in ("Div", "Mod") and (inputs[1] == -1).any() and (first == np.iinfo(first.dtype).min).any():
            raise Undefined("the quotient overflows")
        if op == "Pow":
            _require_in_range(first.astype(np.float64) ** inputs[1], DType.of(first.dtype))
    if op in ("ReduceMean", "GlobalAveragePool", "ReduceMax", "ReduceMin") and not first.size and node.opset < 18:
        raise Undefined("nothing is reduced")
    if op == "ReduceMean" and not first.size:
        raise Undefined("the mean of no elements is undefined")


def _predates_broadcasting(node: Node) -> bool:
    if node.op in ("Max", "Mean", "Min", "Sum"):
        return node.opset < 8
    has_switch = node.schema is not None and "broadcast" in node.schema.attributes
    return has_switch and Trait.BROADCASTING in node.traits and not node.get("broadcast")


def _require_fitting_scales(data: Array, scale: Array, zero_point: Array | None = None) -> None:
    if scale.ndim > 1 and scale.ndim != data.ndim:
        raise Undefined("scales in blocks must have the rank of the data")
    if zero_point is not None and zero_point.size != scale.size:
        raise Undefined("each scale must have one zero point")


def _require_small_result(node: Node, inputs: Sequence[Any]) -> None:
    """Ahead of the kernel, which would fill the memory before any limit on work is looked at."""
    definition = node.definition
    if definition is None or not (definition.size_inputs or definition.factor_inputs):
        return
    given = {slot: item for slot, item in enumerate(inputs) if item is not None}
    requests = [(given[slot], 1, MAX_SIZE) for slot in definition.size_inputs if slot in given]
    requests += [(given[slot], inputs[0].size, _MAX_FACTOR) for slot in definition.factor_inputs if slot in given]
    for request, times, largest in requests:
        numbers = np.abs(request.astype(np.float64))
        if not (np.all(numbers <= largest) and np.maximum(numbers, 1).prod() * times <= _MAX_ELEMENTS):
            raise Undefined("the result would be too large")


def _require_room_to_sum(node: Node, inputs: Sequence[Any]) -> None:
    """Whether a sum of huge products overflows on the way, and to what, depends on its order and on its accumulator."""
    is_layer = Trait.WEIGHTED in node.traits or Trait.NORMALIZATION in node.traits
    factors = [item for item in inputs[:2] if isinstance(item, np.ndarray)] if is_layer else []
    if factors and all(DType.of(item.dtype).is_float for item in factors):
        wide = np.float64 if factors[0].itemsize == 8 else np.float32
        magnitudes = (np.abs(item.astype(wide, copy=False)) for item in factors)
        largest = math.prod(float(item.max(initial=0, where=np.isfinite(item))) for item in magnitudes)
        limit = _HALF_PRODUCT if factors[0].dtype == np.float16 else float(np.finfo(wide).max) / MAX_SIZE
        if largest > limit:
            raise Undefined("a sum may overflow on the way")


def _require_in_range(numbers: Array, target: DType) -> None:
    if target.is_integer and target.bits >= 8:
        limits, wide = np.iinfo(target.numpy), numbers.astype(np.float64)
        if not np.all((wide >= limits.min) & (wide < limits.max)):
            raise Undefined(f"a number is outside the range of {target}")
