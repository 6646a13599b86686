"""For each node with a disputed size, a form that computes the same and that onnx's inference gets right.

An edit changes the node in place, and tells whether it could.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphopt import runtime
from graphopt.ir import Dim, Node, Value, dims
from graphopt.shapes import known_slice_bounds

Edit: TypeAlias = Callable[[Node], bool]


def _pool(node: Node) -> bool:
    auto_pad = node.get("auto_pad")
    if auto_pad.startswith("SAME"):
        if set(node.get("dilations") or ()) - {1}:  # there runtimes differ from each other
            return False
        node.graph.set_attributes(node, {"pads": None, "ceil_mode": None})
        return True
    kernel = node.get("kernel_shape")
    pads = (auto_pad != "VALID" and node.get("pads")) or (0,) * (2 * len(kernel))
    for rounds_up in (False, True) if node.get("ceil_mode") else (False,):
        ends = [_end_padding(node, axis, pads, rounds_up) for axis in range(len(kernel))]
        if None not in ends:
            pads = (*pads[: len(kernel)], *ends)
            changes = {"auto_pad": None, "pads": pads if any(pads) else None, "ceil_mode": 1 if rounds_up else None}
            node.graph.set_attributes(node, changes)
            return True
    return False


def _end_padding(node: Node, axis: int, pads: Sequence[int], rounds_up: bool) -> int | None:
    """The padding at the end of an axis with which plain rounding gives the very windows that a runtime takes now."""
    kernel = node.get("kernel_shape")
    size, before, after = (node.operands[0].shape or ())[axis + 2], pads[axis], pads[axis + len(kernel)]
    if not node.get("ceil_mode"):
        return after
    if not isinstance(size, int):
        return after if rounds_up else None
    stride, dilation = ((node.get(name) or (1,) * len(kernel))[axis] for name in ("strides", "dilations"))
    extent = (kernel[axis] - 1) * dilation + 1
    steps = min(-((extent - size - before - after) // stride), (size + before - 1) // stride)
    reach = steps * stride + extent - size - before  # how far past the input the last window goes
    end = min(after, reach) if rounds_up else max(min(after, reach + stride - 1), reach)
    changes_average = node.get("count_include_pad") and end > after
    return None if steps < 0 or not 0 <= end < kernel[axis] or changes_average else end


def _conv(node: Node) -> bool:
    node.graph.set_attributes(node, {"pads": None})
    return True


def _conv_transpose(node: Node) -> bool:
    sizes = _numbers((node.operands[0].shape or ())[2:])
    kernel = node.get("kernel_shape") or _numbers((node.operands[1].shape or ())[2:])
    if not sizes or not kernel:
        return False
    names = "strides", "dilations", "pads", "auto_pad", "output_padding", "output_shape"
    try:
        windows = runtime.transposed_windows(sizes, kernel, *map(node.get, names))
    except ValueError:
        return False
    extras = node.get("output_padding") or (0,) * len(sizes)
    for axis, size in enumerate(sizes):
        full = (size - 1) * windows.strides[axis] + (kernel[axis] - 1) * windows.dilations[axis] + 1 + extras[axis]
        if windows.input[axis] > full:  # no padding makes the result longer
            return False
    node.graph.set_attributes(node, {"auto_pad": None, "output_shape": None, "pads": windows.begins + windows.ends})
    return True


def _resize(node: Node) -> bool:
    """Sizes in place of scales, where a runtime derives the same scales from them."""
    source, scales = node.operands[0], node.input(2)
    if node.opset < 11 or scales is None or scales.constant is None or source.shape is None:
        return False
    axes = node.get("axes") or range(len(source.shape))
    lengths: list[int | None] = []
    for axis, scale in zip(axes, scales.constant.numpy(), strict=True):
        size = source.shape[axis]
        if isinstance(size, int) and size:
            lengths.append(length := int(np.float32(size) * scale))
            if np.float32(length) / np.float32(size) != scale:
                return False
        elif scale == 1 and not node.get("axes"):
            lengths.append(None)
        else:
            return False
    sizes = _integers([length or 0 for length in lengths])
    if None in lengths:
        kept = _before(node, "Mul", _before(node, "Shape", source), _integers([n is None for n in lengths]))
        sizes = _before(node, "Add", kept, sizes)
    no_scales = None if node.opset >= 13 else Value.of(np.zeros(0, np.float32))
    node.graph.set_inputs(node, [*node.inputs[:2], no_scales, sizes])
    node.graph.set_attributes(node, {"keep_aspect_ratio_policy": None})
    return True


def _slice(node: Node) -> bool:
    cuts, given = known_slice_bounds(node, node.operands[0].rank or 0), node.operands[2]
    if cuts is None or given.ints is None:
        return False
    lowest = np.iinfo(given.dtype.numpy).min
    largest = np.iinfo(np.int32).max, np.iinfo(np.int64).max  # onnxruntime steps back from these to the very start
    ends = [lowest if end in largest and dims.at_most(step, -1) else end for _, _, end, step in cuts]
    node.graph.set_input(node, 2, Value.of(np.array(ends, given.dtype.numpy)))
    return True


def _squeeze(node: Node) -> bool:
    node.graph.set_inputs(node, node.inputs[:1])
    node.graph.set_attributes(node, {"axes": None})
    return True


def _split_to_sequence(node: Node) -> bool:
    """Pieces of one element are the default, and there `keepdims` counts."""
    if node.operands[1].rank != 0 or node.operands[1].ints != (1,):
        return False
    node.graph.set_inputs(node, node.inputs[:1])
    return True


def _non_zero(node: Node) -> bool:
    node.graph.set_input(node, 0, _before(node, "Reshape", node.operands[0], _integers([1])))
    return True


def _prelu(node: Node) -> bool:
    source, slope = node.operands
    if (sizes := _numbers(slope.shape)) is not None or node.opset < 8:
        return _expand(node, 0, sizes)
    node.graph.set_input(node, 0, _before(node, "Expand", source, _before(node, "Shape", slope)))
    return True


def _einsum(node: Node) -> bool:
    terms = node.get("equation").replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    labels = [
        term.replace(".", "." * ((value.rank or 0) - len(term) + 1))
        for term, value in zip(terms, node.operands, strict=True)
    ]
    uses = [list(zip(term, value.shape or (), strict=True)) for term, value in zip(labels, node.operands, strict=True)]
    sizes = {letter: size for use in uses for letter, size in use if letter != "." and size != 1}
    seen: set[str] = set()
    changed = False
    for slot, use in enumerate(uses):
        target = [sizes.get(letter, 1) if size == 1 and letter not in seen else 1 for letter, size in use]
        seen.update(labels[slot])
        if any(size != 1 for size in target):
            changed |= _expand(node, slot, _numbers(target))
    return changed


def _expand(node: Node, slot: int, shape: Sequence[int] | None) -> bool:
    if shape is None or node.opset < 8:
        return False
    node.graph.set_input(node, slot, _before(node, "Expand", node.operands[slot], _integers(shape)))
    return True


def _before(node: Node, op_type: str, *inputs: Value) -> Value:
    return node.graph.add_node(op_type, inputs, before=node).output


def _integers(items: Sequence[int]) -> Value:
    return Value.of(np.array(items, np.int64))


def _numbers(sizes: Sequence[Dim] | None) -> tuple[int, ...] | None:
    found = tuple(size for size in sizes or () if isinstance(size, int))
    return found if sizes is not None and len(found) == len(sizes) else None


CHEAP_EDITS: dict[str, Edit] = {
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvInteger": _conv,
    "ConvTranspose": _conv_transpose,
    "LpPool": _pool,
    "MaxPool": _pool,
    "QLinearConv": _conv,
    "Resize": _resize,
}
"""These cost no time in a run."""

COSTLY_EDITS: dict[str, Edit] = {
    "Einsum": _einsum,
    "NonZero": _non_zero,
    "PRelu": _prelu,
    "Slice": _slice,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
}
"""These add work, or fix as onnxruntime's a reading that differs between runtimes."""
