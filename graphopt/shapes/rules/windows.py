"""Shapes of convolutions, pools and resampling."""

import math
from fractions import Fraction

import numpy as np

from graphopt.ir import Dim, Node
from graphopt.ir.dims import divide_truncating, minimum
from graphopt.shapes.context import Context, Contradiction, Sizes, Unknown, shape_rule
from graphopt.shapes.operands import axes_in, floats, known_shape, numbers, shape, sizes


def _geometry(node: Node, kernel: Sizes) -> list[tuple[int, int, int, int]]:
    """For each spatial axis: the extent of the window, the stride, and the padding before and after."""
    rank, attributes = len(kernel), node.attributes
    pads = (attributes.get("auto_pad") != "VALID" and attributes.get("pads")) or (0,) * (2 * rank)
    dilations, strides = attributes.get("dilations") or (1,) * rank, attributes.get("strides") or (1,) * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(numbers(kernel), dilations, strict=True)]
    return list(zip(extents, strides, pads[:rank], pads[rank:], strict=True))


def _pads_to_same(node: Node) -> bool:
    return node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


@shape_rule("Conv", "ConvInteger", "QLinearConv", "DeformConv")
def conv(node: Node, context: Context) -> Sizes:
    weight = shape(node, 3 if node.op == "QLinearConv" else 1)
    source = known_shape(node, 0)
    if source is None:
        return None, weight[0], *[None] * (len(weight) - 2)
    if len(source) != len(weight):
        raise Contradiction
    context.same(source[1], weight[1] * node.attributes.get("group", 1))
    result: list[Dim | None] = [source[0], weight[0]]
    try:
        geometry = _geometry(node, node.attributes.get("kernel_shape") or weight[2:])
    except Unknown:
        return result + [None] * (len(weight) - 2)
    for size, (extent, stride, before, after) in zip(source[2:], geometry, strict=True):
        room = size - 1 if _pads_to_same(node) else size + (before + after - extent)
        context.at_least(room, 0)
        result.append(room // stride + 1)
    return result


@shape_rule("ConvTranspose")
def conv_transpose(node: Node, context: Context) -> Sizes:
    weight, source = shape(node, 1), known_shape(node, 0)
    rank, channels = len(weight) - 2, weight[1] * node.attributes.get("group", 1)
    if source is None:
        return None, channels, *[None] * rank
    context.same(source[1], weight[0])
    if given := node.attributes.get("output_shape"):
        return source[0], channels, *given[-rank:]
    result: list[Dim | None] = [source[0], channels]
    try:
        geometry = _geometry(node, node.attributes.get("kernel_shape") or weight[2:])
    except Unknown:
        return result + [None] * rank
    extras = node.attributes.get("output_padding") or (0,) * rank
    for size, extra, (extent, stride, before, after) in zip(source[2:], extras, geometry, strict=True):
        if _pads_to_same(node):  # runtimes disagree once the padding would be negative
            result.append(size * stride if extent >= stride and not extra else None)
        else:
            result.append((size - 1) * stride + (extent + extra - before - after))
    return result


@shape_rule("AveragePool", "LpPool", "MaxPool")
def pool(node: Node, context: Context) -> Sizes:
    source, kernel = known_shape(node, 0), node.attributes["kernel_shape"]
    if source is None:
        return [None] * (len(kernel) + 2)
    result: list[Dim | None] = list(source[:2])
    for size, taps, (extent, stride, before, after) in zip(source[2:], kernel, _geometry(node, kernel), strict=True):
        room = size + (before + after - extent)
        if _pads_to_same(node):  # onnxruntime leaves the dilation out of the padding, and the standard does not
            result.append((size + (stride - 1)) // stride if extent == taps else None)
        elif not node.attributes.get("ceil_mode"):
            steps = divide_truncating(room, stride)  # a window may overhang a small input
            result.append(None if steps is None else steps + 1)
        elif node.attributes.get("auto_pad") == "VALID":
            result.append(None)
        else:  # no window starts in the padding at the end, which onnx has known only since opset 22
            rounded_up = (room + (stride - 1)) // stride
            steps = minimum(rounded_up, (size + (before - 1)) // stride)
            context.troubles_onnx |= node.opset < 22 and isinstance(size, int) and steps != rounded_up
            result.append(steps + 1)
    return result


@shape_rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(node: Node, context: Context) -> Sizes:
    source = shape(node)
    return source[:2] + (1,) * (len(source) - 2)


@shape_rule("Resize", "Upsample")
def resize(node: Node, context: Context) -> Sizes:
    result: list[Dim | None] = list(source := shape(node))
    axes = axes_in(node.attributes.get("axes") or range(len(source)), len(source))
    lengths: Sizes
    try:
        if node.input(3) is not None and known_shape(node, 3) != (0,):
            if node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
                raise Unknown
            lengths = sizes(node, 3)
        else:
            scales = node.attributes.get("scales") or floats(node, 1 if node.opset < 11 else 2)
            if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
                raise Unknown
            lengths = [_scaled(source[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    except Unknown:
        lengths = [None] * len(axes)
    for axis, length in zip(axes, lengths, strict=True):
        result[axis] = length
    return result


def _scaled(size: Dim, scale: float) -> Dim | None:
    """`floor(size * scale)`, where the precision of that product does not matter."""
    if isinstance(size, int):
        exact = math.floor(size * scale)
        return exact if exact == math.floor(np.float32(size) * np.float32(scale)) else None
    ratio = Fraction(scale)
    return size * ratio.numerator // ratio.denominator if ratio.denominator <= 64 else None


@shape_rule("GridSample")
def grid_sample(node: Node, context: Context) -> Sizes:
    source, grid = shape(node), shape(node, 1)
    return context.same(source[0], grid[0]), source[1], *grid[1:-1]


@shape_rule("RoiAlign")
def roi_align(node: Node, context: Context) -> Sizes:
    source, boxes = known_shape(node, 0), known_shape(node, 1)
    return (
        boxes[0] if boxes else None,
        source[1] if source else None,
        node.get("output_height"),
        node.get("output_width"),
    )
