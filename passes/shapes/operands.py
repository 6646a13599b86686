"""Replaces computed operands with constants that do the same at every size, including 0 and 1."""

import numpy as np

from graphopt.ir import Dim, DType, Value, dims
from graphopt.passes.common.axes import normalized_axes
from graphopt.passes.common.views import constant_target, reshape
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule
from graphopt.shapes import known_slice_bounds

x, sizes = P.var("x"), P.var("sizes")


def _require_computed(value: Value | None) -> None:
    require(value is not None and value.constant is None, "the operand is a constant already")


@rule(P.Reshape(x, sizes), when=lambda root: root.operands[-1].constant is None)
def constant_reshape_target(m: Match, op: Ops) -> Value:
    """Give a Reshape a constant target, with 0 for a size that stays and -1 for the one that follows from the rest."""
    shape = known(m.root.output.shape, "the shape")
    if (target := constant_target(m[x].shape, shape)) is not None:
        return op.Reshape(m[x], op.constant(target, DType.INT64))
    return reshape(op, m[x], shape)


joined = P.Concat()
regrouped = P.Reshape(x, joined.shared())


@rule(P.Reshape(regrouped, P.const("target")))
def merge_computed_reshape(m: Match, op: Ops) -> Value:
    """A Reshape that splits or merges the last axes of a computed Reshape goes into its target."""
    before, after = known(m[regrouped].output.shape, "the shape"), known(m.root.output.shape, "the shape")
    *parts, tail = m[joined].inputs
    kept = len(before) - len(known(tail.ints, "the last sizes"))
    given = known(m[joined].output.contents, "the target")[:kept]
    require(before[:kept] == after[:kept] and all(dims.lower_bound(size) >= 0 for size in given), "other axes change")
    require(all(isinstance(size, int) and size > 0 for size in after[kept:]), "a last size varies")
    return op.like(m[regrouped].node, m[x], op.Concat(*parts, np.array(after[kept:], np.int64), axis=0))


@rule(P.Expand(x, sizes))
def constant_expand_target(m: Match, op: Ops) -> Value:
    """Give an Expand a constant target, with 1 for a size that stays."""
    _require_computed(m[sizes])
    before, after = known(m[x].shape, "the shape"), known(m.root.output.shape, "the shape")
    padded = (1,) * (len(after) - len(before)) + before
    target = [1 if old == new else new for old, new in zip(padded, after, strict=True)]
    require(all(isinstance(size, int) for size in target), "it stretches an axis to a size that varies")
    return op.Expand(m[x], np.array(target, np.int64))


@rule(P.op({"Slice"}))
def constant_slice_bounds(m: Match, op: Ops) -> Value:
    """Count a Slice's bounds from the end of the axis, where that makes them constant."""
    node = m.root
    require(any(value.constant is None for value in node.operands[1:3]), "its bounds are constants already")
    shape = known(node.operands[0].shape, "the shape")
    cuts = known_slice_bounds(node, len(shape))
    if cuts is None:
        raise Skip("its bounds are not known")
    require(all(isinstance(step, int) and step > 0 for *_, step in cuts), "it does not go forward")
    inputs = list(node.inputs)
    for slot in (1, 2):
        old = node.operands[slot]
        bounds = [_from_the_end(cut[slot], shape[cut[0]], old.dtype) for cut in cuts]
        if old.constant is None and None not in bounds:
            inputs[slot] = op.constant(np.array(bounds), old.dtype)
    require(tuple(inputs) != node.inputs, "its bounds are not a fixed distance from either end")
    return op.like(node, *inputs)


def _from_the_end(index: Dim, size: Dim, dtype: DType) -> int | None:
    if isinstance(index, int):
        return index
    limits = np.iinfo(dtype.numpy)
    if dims.at_most(size, index):
        return int(limits.max)
    if dims.lower_bound(index) < 0:  # it would be counted from the end itself
        return None
    if isinstance(distance := index - size, int):
        return distance if distance >= limits.min else None
    cap = dims.upper_bound(index)
    if cap <= limits.max and dims.minimum(size, cap) == index:  # Slice clamps anyway
        return cap
    kept = dims.upper_bound(size - index)
    return -kept if 0 < kept <= limits.max and dims.maximum(size - kept, 0) == index else None


inner = P.op({"Slice"}, x)


@rule(P.op({"Slice"}, inner), opset=10)
def merge_computed_slices(m: Match, op: Ops) -> Value:
    """Two Slices of different axes are one, also where their bounds are computed."""
    nodes = m[inner].node, m.root
    require(any(value.constant is None for node in nodes for value in node.operands[1:]), "all bounds are constant")
    require(all(node.input(3) for node in nodes), "one names no axes")
    axes = [normalized_axes(known(node.operands[3].ints, "the axes"), m[x].rank) for node in nodes]
    require(all(axes), "one has an empty list of axes, which runtimes take for none given")
    require(set(axes[0]).isdisjoint(axes[1]), "they cut the same axis")
    require(all(value.dtype is DType.INT64 for node in nodes for value in node.operands[1:]), "an index is 32-bit")
    steps = [node.input(4) or op.constant([1] * len(own), DType.INT64) for node, own in zip(nodes, axes, strict=True)]
    starts, ends = (op.Concat(*(node.operands[slot] for node in nodes), axis=0) for slot in (1, 2))
    return op.Slice(m[x], starts, ends, [*axes[0], *axes[1]], op.Concat(*steps, axis=0))


@rule(P.op({"Split"}, x, sizes), opset=13)
def split_evenly(m: Match, op: Ops) -> list[Value]:
    """Remove the computed lengths of a Split if they are all equal."""
    _require_computed(m[sizes])
    count = len(m.root.outputs)
    lengths = known(m[sizes].contents, "the lengths")
    require(len(lengths) == count and len(set(lengths)) == 1, "the lengths may differ")
    settings = {"num_outputs": count} if op.opset >= 18 else {}
    return list(op.node("Split", m[x], outputs=count, axis=m.root.get("axis"), **settings).outputs)


@rule(P.op({"Resize"}))
def constant_resize_scales(m: Match, op: Ops) -> Value:
    """Give a Resize to whole multiples of its input's sizes constant scales."""
    node = m.root
    _require_computed(node.input(3))
    require(node.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    require(node.get("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops")
    before, after = known(node.operands[0].shape, "the shape"), known(node.output.shape, "the shape")
    axes = node.get("axes") or range(len(before))
    scales = [dims.divide_exactly(after[axis], before[axis]) for axis in axes]
    require(all(isinstance(scale, int) and 0 < scale <= 1024 for scale in scales), "a scale is not a whole number")
    scaled = [axis % len(before) for axis, scale in zip(axes, scales, strict=True) if scale != 1]
    is_spatial = len(before) < 4 or (0 not in scaled and not {1, len(before) - 1}.issubset(scaled))
    require(is_spatial or node.get("mode") == "nearest", "onnxruntime loads no such interpolation of batch or channels")
    return op.like(node, *node.inputs[:2], op.constant(np.array(scales, np.float32)))


@rule(P.op({"STFT"}), grows=True)
def complete_stft_signal(m: Match, op: Ops) -> Value:
    """Give an STFT's signal its last axis. Runtimes do without it, but onnx's checker objects once it sees the rank."""
    signal = m.root.operands[0]
    require(signal.rank == 2, "it has that axis")
    return op.like(m.root, op.Unsqueeze(signal, axes=[2]), *m.root.inputs[1:])


RULES = [
    complete_stft_signal,
    constant_reshape_target,
    merge_computed_reshape,
    constant_expand_target,
    constant_slice_bounds,
    merge_computed_slices,
    split_evenly,
    constant_resize_scales,
]
