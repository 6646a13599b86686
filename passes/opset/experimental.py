"""Operators that the standard had on trial and dropped at opset 10. onnxruntime runs them only before that."""

import numpy as np

from graphopt.ir import DType, Value
from graphopt.passes.opset.site import Adapter, Site

_END = np.iinfo(np.int64).max


def _constant(site: Site, data: object) -> Value:
    """In the type of the input, which onnxruntime allows to be float only."""
    return site.constant(np.asarray(data), site.node.operands[0].dtype or DType.FLOAT)


def _times(site: Site, value: Value, attribute: str) -> Value:
    return site.add("Mul", value, _constant(site, site.attribute(attribute, 1.0)))


def _scale(site: Site) -> None:
    site.replace(_times(site, site.node.operands[0], "scale"))


def _affine(site: Site) -> None:
    scaled = _times(site, site.node.operands[0], "alpha")
    site.replace(site.add("Add", scaled, _constant(site, site.attribute("beta", 0.0))))


def _image_scaler(site: Site) -> None:
    by_channel = np.reshape(site.attribute("bias") or 0.0, (-1, 1, 1))
    site.replace(site.add("Add", _times(site, site.node.operands[0], "scale"), _constant(site, by_channel)))


def _scaled(function: str) -> Adapter:
    """`alpha * function(beta * x)`."""
    return lambda site: site.replace(
        _times(site, site.add(function, _times(site, site.node.operands[0], "beta")), "alpha")
    )


def _crop(site: Site) -> None:
    border, size = site.attribute("border", ()), site.attribute("scale")
    if len(border) != 4 or (size and len(size) != 2):
        raise site.refusal("it needs four numbers as its border, and two or none as its scale")
    left, top, right, bottom = border
    ends = [top + size[0], left + size[1]] if size else [-bottom or _END, -right or _END]
    site.replace(site.add("Slice", site.node.operands[0], *map(site.constant, ([top, left], ends, [2, 3]))))


def _dynamic_slice(site: Site) -> None:
    site.replace(site.add("Slice", *site.node.inputs))


EXPERIMENTAL: dict[str, Adapter] = {
    "Affine": _affine,
    "Crop": _crop,
    "DynamicSlice": _dynamic_slice,
    "ImageScaler": _image_scaler,
    "ParametricSoftplus": _scaled("Softplus"),
    "Scale": _scale,
    "ScaledTanh": _scaled("Tanh"),
}
