"""Shapes of convolutions, pools and resampling."""

import math

import numpy as np

from graphopt.ir import Dim, Node
from graphopt.ir.dims import divide_truncating, minimum
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes, Unknown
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


def _has_two_paddings(node: Node) -> bool:
    """A kernel then follows `auto_pad`, and onnx's inference follows `pads`."""
    return node.attributes.get("auto_pad", "NOTSET") != "NOTSET" and "pads" in node.attributes


def conv(node: Node, context: ShapeContext) -> Sizes:
    weight = shape(node, 3 if node.op == "QLinearConv" else 1)
    source = known_shape(node, 0)
    if source is None:
        return None, weight[0], *[None] * (len(weight) - 2)
    if len(source) != len(weight):
        raise Contradiction
    context.same(source[1], weight[1] * node.attributes.get("group", 1))
    result: list[Dim | None] = [source[0], weight[0]]
    if _has_two_paddings(node) and (_pads_to_same(node) or any(node.attributes["pads"])):
        context.dispute(node)
        return result + [None] * (len(weight) - 2)
    try:
        geometry = _geometry(node, node.attributes.get("kernel_shape") or weight[2:])
    except Unknown:
        return result + [None] * (len(weight) - 2)
    for size, (extent, stride, before, after) in zip(source[2:], geometry, strict=True):
        room = size - 1 if _pads_to_same(node) else size + (before + after - extent)
        context.at_least(room, 0)
        result.append(room // stride + 1)
    return result


def conv_transpose(node: Node, context: ShapeContext) -> Sizes:
    weight, source = shape(node, 1), known_shape(node, 0)
    rank, channels = len(weight) - 2, weight[1] * node.attributes.get("group", 1)
    if source is None:
        return None, channels, *[None] * rank
    context.same(source[1], weight[0])
    if given := node.attributes.get("output_shape"):
        pairs = zip(given[-rank:], source[2:], strict=True)
        if any(isinstance(size, int) and length < size for length, size in pairs):  # onnx then omits the spatial axes
            context.dispute(node)
            raise Unknown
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
            if isinstance(size, int) and extra and extent + extra > stride:  # onnx adds the output padding on top
                context.dispute(node)
        else:
            result.append((size - 1) * stride + (extent + extra - before - after))
    return result


def pool(node: Node, context: ShapeContext) -> Sizes:
    source, kernel = known_shape(node, 0), node.attributes["kernel_shape"]
    if source is None:
        return [None] * (len(kernel) + 2)
    result: list[Dim | None] = list(source[:2])
    for axis, (size, window) in enumerate(zip(source[2:], _geometry(node, kernel), strict=True)):
        count = _window_count(node, size, *window)
        if _pads_to_same(node) and window[0] != kernel[axis]:
            count = None  # onnxruntime leaves the dilation out of the padding, and the standard does not
        elif isinstance(size, int) and count != _window_count_in_onnx(node, axis, size, *window[:2]):
            context.dispute(node)
            count = None
        elif node.attributes.get("ceil_mode") and node.attributes.get("auto_pad") == "VALID":
            count = count if count == (size - window[0]) // window[1] + 1 else None  # the standard never rounds up
        result.append(count)
    return result


def _window_count(node: Node, size: Dim, extent: int, stride: int, before: int, after: int) -> Dim | None:
    """How many windows a runtime fits along one axis of a pool."""
    if _pads_to_same(node):
        return (size + (stride - 1)) // stride
    room = size + (before + after - extent)
    if node.attributes.get("ceil_mode"):  # no window starts in the padding at the end
        return minimum((room + (stride - 1)) // stride, (size + (before - 1)) // stride) + 1
    steps = divide_truncating(room, stride)  # a window may overhang a small input
    return None if steps is None else steps + 1


def _window_count_in_onnx(node: Node, axis: int, size: int, extent: int, stride: int) -> int:
    """How many onnx's inference finds. It prefers `pads` to `auto_pad`, and applies `ceil_mode` to both."""
    before = after = 0
    if pads := node.attributes.get("pads"):
        before, after = pads[axis], pads[axis + len(pads) // 2]
    elif _pads_to_same(node):
        padding = max(extent - (size % stride or stride), 0)
        before = padding // 2 if node.attributes["auto_pad"] == "SAME_UPPER" else padding - padding // 2
        after = padding - before
    room = size + before + after - extent
    if not node.attributes.get("ceil_mode"):
        return _truncated(room, stride) + 1
    steps = _truncated(room + stride - 1, stride)
    return steps if node.opset >= 22 and steps * stride >= size + before else steps + 1


def _truncated(dividend: int, divisor: int) -> int:
    """Division as in C."""
    return dividend // divisor if dividend * divisor >= 0 else -(-dividend // divisor)


def global_pool(node: Node, context: ShapeContext) -> Sizes:
    source = shape(node)
    return source[:2] + (1,) * (len(source) - 2)


def resize(node: Node, context: ShapeContext) -> Sizes:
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
            lengths = [_scaled(node, context, source[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
            if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
                raise Unknown
    except Unknown:
        lengths = [None] * len(axes)
    for axis, length in zip(axes, lengths, strict=True):
        result[axis] = length
    return result


def _scaled(node: Node, context: ShapeContext, size: Dim, scale: float) -> Dim | None:
    """`floor(size * scale)`, where the precision of that product does not matter."""
    if isinstance(size, int):
        exact = math.floor(size * scale)
        if exact == math.floor(np.float32(size) * np.float32(scale)):
            return exact
        context.dispute(node)  # onnx multiplies in double precision, and runtimes in single
        return None
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if denominator <= 64 else None


def grid_sample(node: Node, context: ShapeContext) -> Sizes:
    source, grid = shape(node), shape(node, 1)
    return context.same(source[0], grid[0]), source[1], *grid[1:-1]


def roi_align(node: Node, context: ShapeContext) -> Sizes:
    source, boxes = known_shape(node, 0), known_shape(node, 1)
    return (
        boxes[0] if boxes else None,
        source[1] if source else None,
        node.get("output_height"),
        node.get("output_width"),
    )
