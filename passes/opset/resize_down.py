"""Resize, back to Upsample."""

import numpy as np

from graphopt.ir import DType, Value
from graphopt.passes.opset.form import Form, Rewrite, Step
from graphopt.rewrite import known

_ROI, _SCALES, _SIZES = 1, 2, 3


def _is_given(value: Value | None) -> bool:
    return value is not None and value.shape != (0,)


def _symmetric(form: Form) -> None:
    form.needs(form.get("coordinate_transformation_mode") != "half_pixel_symmetric", "the mode half_pixel_symmetric")


def _all_axes(form: Form) -> Rewrite | None:
    """The operands get an entry for each axis, which leaves the unlisted ones as they are."""
    form.needs(not form.take("antialias"), "antialiasing")
    form.needs(form.take("keep_aspect_ratio_policy") == "stretch", "keeping the aspect ratio")
    if not (axes := form.take("axes")):
        return None
    rank = known(form.data.rank, "the rank of its input")
    axes = [axis % rank for axis in axes]
    order = [len(axes) + axis if axis not in axes else axes.index(axis) for axis in range(rank)]
    if _is_given(roi := form.input(_ROI)):
        listed = np.reshape(known(form.numbers(_ROI)), (2, -1))
        form.set_input(
            _ROI, Value.of(np.hstack([listed, [[0] * rank, [1] * rank]])[:, order].ravel(), known(roi).dtype)
        )
    if _is_given(form.input(_SCALES)):
        form.set_input(_SCALES, Value.of(np.array([*known(form.numbers(_SCALES)), *[1] * rank])[order], DType.FLOAT))
        return None
    return lambda op, x, roi, scales, sizes: op.Resize(
        x, roi, None, op.Gather(op.Concat(sizes, op.Shape(x), axis=0), order), **form.attributes
    )


def _required_inputs(form: Form) -> None:
    for slot in (_ROI, _SCALES):
        form.set_input(slot, form.input(slot) or Value.of([], DType.FLOAT))


def _asymmetric(form: Form) -> None:
    """Version 10 maps a position by dividing it by the scale, and rounds down where an axis grows."""
    mode, mapping, rounding = form.get("mode"), form.take("coordinate_transformation_mode"), form.take("nearest_mode")
    form.needs(mode != "cubic", "the mode cubic")
    scales = _scales_of_sizes(form) if _is_given(form.input(_SIZES)) else known(form.input(_SCALES))
    factors = scales.array
    if mode == "nearest":
        form.needs(factors is not None, "rounding that does not follow from the scales")
        factors = known(factors)
        same = (factors >= 1).all() if rounding == "floor" else rounding == "ceil" and (factors <= 1).all()
        repeats = (factors == np.floor(factors)).all() and rounding.startswith("round")
        is_centered = mapping in ("half_pixel", "pytorch_half_pixel")
        form.needs(same if mapping == "asymmetric" else repeats and is_centered, f"{mapping} with {rounding}")
    else:
        form.needs(mapping == "asymmetric", f"the mode {mapping}")
    form.inputs, form.attributes = [form.inputs[0], scales], {"mode": mode}


def _scales_of_sizes(form: Form) -> Value:
    shapes = (known(value.shape, "its shape") for value in (form.data, form.node.output))
    factors = []
    for given, wanted in zip(*shapes, strict=True):
        factor = next((factor for factor in (1, 2, 3, 4, 8, 16) if given * factor == wanted), 0.0)
        if not factor and isinstance(given, int) and isinstance(wanted, int) and given:
            factor = float(np.float32(wanted) / np.float32(given))
            factor *= int(factor * given) == int(np.float32(factor) * np.float32(given)) == wanted
        form.needs(factor, "a size that no constant scale gives")
        factors.append(factor)
    return Value.of(factors, DType.FLOAT)


def _upsample(form: Form) -> Rewrite:
    scales = known(form.input(1)).array
    form.needs(scales is not None and (scales >= 1).all(), "a scale that may be below 1")
    return lambda op, x, scales: op.node("Upsample", x, scales, **form.attributes).output


STEPS: dict[int, Step] = {19: _symmetric, 18: _all_axes, 13: _required_inputs, 11: _asymmetric, 10: _upsample}
