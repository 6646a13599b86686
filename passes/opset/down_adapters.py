"""Version adapters downwards: convert a node to its operator's previous version, where a default is not enough.

After each step, whatever the older version lacks must be unused or at its default; `lowering.py` checks that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphopt.ir import DType, OptionalType, SequenceType, SparseTensor, Value, dims
from graphopt.ops import Trait, operators_with
from graphopt.ops.sizes import reshape_allowing_zero
from graphopt.passes.opset import resize_down
from graphopt.passes.opset.form import Form, Rewrite, Step
from graphopt.rewrite import Ops, Skip, known

_REDUCTIONS = operators_with(Trait.REDUCTION)

STEPS: dict[tuple[str, int], Step] = {("Resize", since): step for since, step in resize_down.STEPS.items()}
"""By the operator, and the opset that brought the change. An operator's first version may have one too."""


def _step(opset: int, *ops: str) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS.update(dict.fromkeys([(op, opset) for op in ops], function))
        return function

    return register


def _rank(value: Value) -> int:
    return known(value.rank, "the rank of its input")


def _from_front(axes: Sequence[int], value: Value, added: int = 0) -> tuple[int, ...]:
    return tuple(axis if axis >= 0 else axis + _rank(value) + added for axis in axes)


def _identity(op: Ops, x: Value, *_: Any) -> Value:
    return x


# Negative axes


@_step(11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "Hardmax", "LogSoftmax", "Softmax", "Split")
def _axis(form: Form) -> None:
    if (axis := form.get("axis")) is not None and axis < 0:
        form.attributes["axis"] = _from_front([axis], form.data)[0]


@_step(11, "Squeeze", "Unsqueeze", *_REDUCTIONS)
def _axes(form: Form) -> None:
    if axes := form.get("axes"):
        form.attributes["axes"] = tuple(sorted(_from_front(axes, form.data, len(axes) * (form.node.op == "Unsqueeze"))))


@_step(11, "Slice")
def _slice_axes(form: Form) -> None:
    axes = form.input(3)
    if axes is not None and (axes.ints is not None or axes.array is not None):
        listed = form.numbers(3) or ()
        if any(axis < 0 for axis in listed):
            form.set_input(3, Value.of(_from_front(listed, form.data), axes.dtype or DType.INT64))


@_step(11, "OneHot")
def _one_hot(form: Form) -> None:
    if form.get("axis") < -1:
        form.attributes["axis"] = _from_front([form.get("axis")], form.data, 1)[0]


@_step(11, "Scan")
def _scan_axes(form: Form) -> None:
    axes = (*(form.get("scan_input_axes") or ()), *(form.get("scan_output_axes") or ()))
    form.needs(all(axis >= 0 for axis in axes), "a negative axis")


# Inputs that were attributes


@_step(13, "ReduceSum")
@_step(18, *sorted(_REDUCTIONS - {"ReduceSum"}))
def _reduced_axes(form: Form) -> Rewrite | None:
    axes, is_noop = form.take_numbers(1), form.take("noop_with_empty_axes")
    if axes:
        form.attributes["axes"] = axes
    elif is_noop:
        form.needs(form.node.op.removeprefix("Reduce") in ("Max", "Mean", "Min", "Prod", "Sum"), "reducing no axis")
        return _identity
    return None


@_step(13, "Squeeze", "Unsqueeze")
def _unit_axes(form: Form) -> Rewrite | None:
    axes = form.take_numbers(1)
    if axes == () and form.node.op == "Unsqueeze":
        return _identity
    form.needs(axes != (), "an empty list of axes")
    form.attributes["axes"] = axes
    return None


@_step(13, "Split")
def _split_sizes(form: Form) -> None:
    form.attributes["split"] = form.take_numbers(1) or None


@_step(18, "Split")
def _split_count(form: Form) -> None:
    if (count := form.take("num_outputs")) is not None:
        total = known(form.data.shape, "the shape of its input")[form.get("axis")]
        if total % count != 0:
            form.needs(isinstance(total, int), "a dynamic axis that may not split evenly")
            part = -(-total // count)
            lengths = [dims.maximum(0, dims.minimum(part, total - part * index)) for index in range(count)]
            form.set_input(1, Value.of(lengths, DType.INT64))  # type: ignore[arg-type]


@_step(10, "Slice")
def _slice(form: Form) -> Rewrite | None:
    starts, ends, axes, steps = (form.take_numbers(slot) for slot in range(1, 5))
    assert starts is not None and ends is not None
    if all(step == 1 for step in steps or ()):
        form.attributes.update(starts=starts, ends=ends, axes=axes)
        return None
    shape = known(form.data.shape, "the shape of its input")
    cuts = list(zip(axes or range(len(starts)), starts, ends, steps or (), strict=True))
    form.needs(all(step == 1 or isinstance(shape[axis], int) for axis, *_, step in cuts), "a step along a dynamic axis")

    def gathered(op: Ops, x: Value) -> Value:
        for axis, start, end, step in cuts:
            if step == 1:
                x = op.Slice(x, starts=[start], ends=[end], axes=[axis])
            else:  # unlike Python, ONNX starts at the first element if a backward slice starts before it
                length = dims.lower_bound(shape[axis])
                x = op.Gather(x, np.arange(length, dtype=np.int64)[max(start, -length) : end : step], axis=axis)
        return x

    return gathered


@_step(11, "TopK")
def _top_k_order(form: Form) -> Rewrite | None:
    form.take("sorted")
    if form.get("axis") < -1:
        form.attributes["axis"] = _from_front([form.get("axis")], form.data)[0]
    if form.take("largest"):
        return None

    def smallest(op: Ops, x: Value, k: Value) -> Sequence[Value]:
        values, indices = op.node("TopK", op.Neg(x), k, outputs=2, axis=form.get("axis")).outputs
        return op.Neg(values), indices

    return smallest


@_step(10, "TopK")
def _top_k(form: Form) -> None:
    form.attributes["k"] = known(form.take_numbers(1))[0]


def _as_attribute(form: Form, number: float) -> float:
    with np.errstate(over="ignore"):
        form.needs(float(np.float32(number)) == number or number != number, f"{number}, which is not a float32,")
    return float(number)


@_step(11, "Clip")
def _clip(form: Form) -> None:
    for slot, name, default in ((1, "min", -np.inf), (2, "max", np.inf)):
        if (bound := form.take_numbers(slot)) is not None:
            form.attributes[name] = _as_attribute(form, bound[0])
        elif form.data.dtype is not DType.FLOAT:  # the old defaults are the limits of float, whatever the type
            form.attributes[name] = default
    form.needs(form.attributes.get("min", -np.inf) <= form.attributes.get("max", np.inf), "a minimum above the maximum")


@_step(11, "Pad")
def _pad(form: Form) -> None:
    form.attributes["pads"] = form.take_numbers(1)
    if value := form.take_numbers(2):
        form.attributes["value"] = _as_attribute(form, value[0])


@_step(18, "Pad")
def _pad_axes(form: Form) -> Rewrite | None:
    if (axes := form.take_numbers(3)) is None:
        return None
    rank, pads = _rank(form.data), known(form.input(1))
    places = {
        axis + side * rank: slot + side * len(axes)
        for slot, axis in enumerate(_from_front(axes, form.data))
        for side in (0, 1)
    }
    order = [places.get(place, 2 * len(axes)) for place in range(2 * rank)]
    if pads.ints is not None:
        form.set_input(1, Value.of([(*pads.ints, 0)[index] for index in order], DType.INT64))
        return None
    return lambda op, x, pads, *fill: op.Pad(
        x, op.Gather(op.Concat(pads, [0], axis=0), order), *fill, **form.attributes
    )


@_step(12, "Dropout")
def _dropout(form: Form) -> None:
    form.needs(form.take_numbers(2) in (None, (0,), (False,)), "training mode")
    form.needs(not any(value.users for value in form.node.outputs[1:]), "reading the mask")
    form.set_input(1, None)
    form.take("seed")
    form.outputs = 1


@_step(10, "Dropout")
def _dropout_mask(form: Form) -> None:
    form.needs(not any(value.users for value in form.node.outputs[1:]), "a mask of booleans")
    form.outputs = 1


@_step(20, "DFT")
def _dft(form: Form) -> None:
    form.attributes["axis"] = _from_front(form.take_numbers(2) or [-2], form.data)[0]


@_step(9, "Upsample")
def _upsample(form: Form) -> None:
    form.attributes["scales"] = form.take_numbers(1)


# Inputs that were required


@_step(11, "Gemm")
def _gemm_bias(form: Form) -> None:
    if form.input(2) is None:
        form.set_input(2, Value.of([0], known(form.data.dtype or None, "the type of its input")))


@_step(29, "Gemm")
def _gemm_rank(form: Form) -> None:
    form.needs(_rank(form.data) == 2, "an input that is not a matrix")


@_step(18, "OptionalGetElement")
def _optional_element(form: Form) -> Rewrite | None:
    if isinstance(given := known(form.data.type, "the type of its input"), OptionalType):
        return None
    form.needs(not (isinstance(given, SequenceType) and form.node.output.is_output and form.target < 14), "a sequence")
    return _identity


@_step(18, "OptionalHasElement")
def _optional_presence(form: Form) -> Rewrite | None:
    given = form.input(0)
    if given is not None and isinstance(known(given.type, "the type of its input"), OptionalType):
        return None
    return lambda op, *_: op.constant(given is not None, DType.BOOL)


# Settings and types that are newer


@_step(16, "RoiAlign")
def _roi_align(form: Form) -> None:
    form.needs(form.take("coordinate_transformation_mode") == "output_half_pixel", "the mode half_pixel")


@_step(20, "GridSample")
def _grid_sample(form: Form) -> None:
    form.needs(_rank(form.data) == 4, "an input that is not an image")
    form.attributes["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(form.get("mode"), form.get("mode"))


@_step(29, "HammingWindow")
def _hamming_window(form: Form) -> None:
    given = np.array([form.take("alpha"), form.take("beta")], np.float32)
    form.needs((given == np.array([25 / 46, 21 / 46], np.float32)).all(), "another alpha than 25/46 or beta than 21/46")


@_step(19, "Pad")
def _pad_mode(form: Form) -> None:
    form.needs(form.get("mode") != "wrap", "the mode wrap")


@_step(28, "BitShift")
def _bit_shift(form: Form) -> None:
    shifts = form.node.operands[1].array
    form.needs(shifts is not None and (shifts < form.data.dtype.bits).all(), "a shift that may pass the width")


@_step(28, "Mod")
def _mod(form: Form) -> None:
    form.needs(form.get("fmod") or known(form.data.dtype or None, "its type").is_integer, "fmod=0 for floats")


@_step(18, "ScatterElements", "ScatterND")
def _scatter_extremes(form: Form) -> None:
    form.needs(form.get("reduction") not in ("max", "min"), f"the reduction {form.get('reduction')}")


@_step(29, "GatherND", "ScatterElements", "ScatterND")
def _indices(form: Form) -> Rewrite | None:
    form.needs(form.get("reduction") != "mean", "the reduction mean")
    if form.node.op == "ScatterElements" or form.node.operands[1].dtype is not DType.INT32:
        return None
    return lambda op, x, indices, *rest: op.like(form.node, x, op.Cast(indices, to=DType.INT64), *rest)


@_step(11, "ScatterElements")
def _scatter(form: Form) -> Rewrite:
    axis = _from_front([form.get("axis")], form.data)[0]
    return lambda op, *inputs: op.node("Scatter", *inputs, axis=axis).output


@_step(21, "QuantizeLinear")
def _output_type(form: Form) -> None:
    if (dtype := DType(form.take("output_dtype"))) not in (DType.UNDEFINED, DType.UINT8) and form.input(2) is None:
        form.set_input(
            2, Value.of(np.zeros(known(form.node.operands[1].static_shape, "the shape of its scale")), dtype)
        )


@_step(24, "Cast")
def _round_mode(form: Form) -> None:
    form.take("round_mode")


@_step(19, "Cast", "QuantizeLinear")
def _saturation(form: Form) -> None:
    """It matters only for types that the older version lacks anyway."""
    form.take("saturate")


@_step(23, "DequantizeLinear", "QuantizeLinear")
def _precision(form: Form) -> None:
    name = "precision" if form.node.op == "QuantizeLinear" else "output_dtype"
    form.needs(form.take(name) in (0, form.node.operands[1].dtype), f"its {name}")


@_step(13, "DequantizeLinear", "QuantizeLinear")
def _per_tensor(form: Form) -> None:
    form.needs(form.node.operands[1].shape in ((), (1,)), "a scale for each position of an axis")
    form.take("axis")


@_step(12, "Pow")
def _power(form: Form) -> None:
    base, exponent = form.node.operands
    if base.dtype.is_float and exponent.dtype is not base.dtype and (array := exponent.array) is not None:
        converted = array.astype(base.dtype.numpy)
        form.needs(np.array_equal(converted, array), "an exponent of another type")
        form.set_input(1, Value.of(converted))


@_step(8, "Max", "Mean", "Min", "Sum")
def _no_broadcasting(form: Form) -> None:
    shapes = {value.shape for value in form.node.operands}
    form.needs(len(form.inputs) == 1 or (len(shapes) == 1 and None not in shapes), "broadcasting")


@_step(12, "Constant")
def _constant_forms(form: Form) -> None:
    if not form.attributes.keys() & {"value", "sparse_value"}:
        form.attributes = {"value": known(form.node.output.constant, "its value")}


@_step(11, "Constant")
def _sparse_constant(form: Form) -> None:
    if isinstance(tensor := form.take("sparse_value"), SparseTensor):
        form.attributes["value"] = Value.of(tensor.numpy(), tensor.dtype).constant


def _only_without(*kinds: type) -> Step:
    def step(form: Form) -> Rewrite | None:
        node = form.node
        has_kind = any(isinstance(value.type or value.declared, kinds) for value in (*node.operands, *node.outputs))
        if has_kind and node.op == "Identity" and not node.output.is_output:
            return _identity
        form.needs(not has_kind, f"a value of kind {kinds[0].__name__.removesuffix('Type').lower()}")
        return None

    return step


_step(13, "If", "Loop")(_only_without(SequenceType))
_step(14, "Identity")(_only_without(SequenceType))
_step(16, "Identity", "If", "Loop")(_only_without(OptionalType))


@_step(11, "Loop")
def _carried_values(form: Form) -> None:
    form.needs(len(form.inputs) > 2, "a loop that carries no value")


@_step(11, "If")
def _equal_branches(form: Form) -> None:
    for first, second in zip(*(body.outputs for body in form.node.bodies), strict=True):
        if first.shape is not None and second.shape is not None:
            pairs = zip(first.shape, second.shape, strict=False)
            differs = first.rank != second.rank or any(type(a) is type(b) is int and a != b for a, b in pairs)
            form.needs(not differs, "a result whose shape differs between the branches")


# Shapes


@_step(15, "Shape")
def _shape(form: Form) -> Rewrite | None:
    start, end = form.take("start"), form.take("end")
    if not start and end is None:
        return None
    return lambda op, x: op.Slice(op.Shape(x), starts=[start], ends=[2**31 - 1 if end is None else end], axes=[0])


@_step(14, "Reshape")
def _reshape(form: Form) -> Rewrite | None:
    """Before, a 0 in the target always copied the size of the input."""
    if not form.take("allowzero"):
        return None
    target, given = form.node.operands[1].contents, form.data.shape or ()
    if target is not None:
        unsure = [axis for axis, size in enumerate(target) if dims.may_equal(size, 0)]
        if -1 in target or all(axis < len(given) and given[axis] == target[axis] for axis in unsure):
            return None
    if form.data.shape is not None and all(dims.lower_bound(size) > 0 for size in given):
        return None
    return reshape_allowing_zero


# Layers


@_step(13, "Hardmax", "LogSoftmax", "Softmax")
def _softmax(form: Form) -> Rewrite | None:
    """Before, it worked on `axis` and all later axes together."""
    axis = form.attributes["axis"] = form.get("axis")
    if axis == -1:
        return None
    shape = known(form.data.shape, "the shape of its input")
    axis, last = axis % len(shape), len(shape) - 1
    if all(size == 1 for size in shape[axis + 1 :]):
        return None
    order = [{axis: last, last: axis}.get(other, other) for other in range(len(shape))]
    return lambda op, x: op.Transpose(op.node(form.node.op, op.Transpose(x, perm=order), axis=last).output, perm=order)


@_step(10, "MaxPool")
@_step(18, "LpPool")
@_step(19, "AveragePool")
def _dilations(form: Form) -> None:
    form.needs(all(gap == 1 for gap in form.take("dilations") or ()), "dilation")
    if form.node.op != "AveragePool":
        _ceil_mode(form)


def _windows(form: Form) -> list[tuple[int, int, int, int]]:
    """For each spatial axis: the reach of the kernel, the stride, and the padding at each end."""
    kernel = form.get("kernel_shape")
    ones, pads = [1] * len(kernel), form.get("pads") or [0, 0] * len(kernel)
    reach = [(width - 1) * gap + 1 for width, gap in zip(kernel, form.get("dilations") or ones, strict=True)]
    return list(zip(reach, form.get("strides") or ones, pads[: len(kernel)], pads[len(kernel) :], strict=True))


@_step(22, "AveragePool", "LpPool", "MaxPool")
def _last_window(form: Form) -> None:
    """Before, ceil_mode kept a last window that starts in the padding."""
    if form.get("ceil_mode") and any(end + stride > reach for reach, stride, _, end in _windows(form)):
        _ceil_mode(form)


@_step(10, "AveragePool")
def _ceil_mode(form: Form) -> None:
    """Other padding at the end gives the same windows, where padding does not count."""
    if not form.take("ceil_mode"):
        return
    form.needs(form.get("auto_pad") == "NOTSET", "ceil_mode with auto_pad")
    given, result = (known(value.shape, "its shape")[2:] for value in (form.data, form.node.output))
    windows, ends = _windows(form), []
    for (reach, stride, begin, end), length, count in zip(windows, given, result, strict=True):
        needed = end if stride == 1 else (count - 1) * stride + reach - length - begin
        if not isinstance(needed, int):
            raise Skip(f"its ceil_mode on a dynamic size needs opset {form.schema.since}")
        form.needs(needed <= end or not form.get("count_include_pad"), "ceil_mode with count_include_pad")
        ends.append(max(needed, 0))
    form.attributes["pads"] = (*(begin for _, _, begin, _ in windows), *ends)


@_step(14, "BatchNormalization")
def _batch_normalization(form: Form) -> None:
    form.needs(not form.take("training_mode"), "training mode")
    form.outputs = 1


@_step(14, "GRU", "LSTM", "RNN")
def _batch_first(form: Form) -> Rewrite | None:
    if not form.take("layout"):
        return None

    def sequence_first(op: Ops, *inputs: Value | None) -> Sequence[Value]:
        swapped = [op.Transpose(x, perm=[1, 0, 2]) if x and slot in (0, 5, 6) else x for slot, x in enumerate(inputs)]
        results = op.node(form.node.op, *swapped, outputs=form.outputs, **form.attributes).outputs
        return [op.Transpose(y, perm=[1, 0, 2] if slot else [2, 0, 1, 3]) for slot, y in enumerate(results)]

    return sequence_first


@_step(17, "LayerNormalization")
@_step(10, "ThresholdedRelu")
@_step(21, "GroupNormalization")
@_step(29, "MeanVarianceNormalization")
@_step(9, "Scan")
def _no_older_form(form: Form) -> None:
    """The version before is outside the standard, deprecated, less accurate, or has a batch axis."""
    form.needs(False, "this operator")


@_step(24, "Attention")
def _attention(form: Form) -> None:
    """Before, a mask that is too short was broadcast or refused, and now it is padded."""
    if (mask := form.input(3)) is not None and mask.rank != 0:
        keys = known(form.node.operands[1].shape, "the shape of its keys")[-2]
        past = 0 if (cache := form.input(4)) is None else known(cache.shape, "the shape of its cache")[-2]
        form.needs(known(mask.shape, "the shape of its mask")[-1] == keys + past, "a mask that may be short")
