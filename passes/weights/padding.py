"""A Pad before a convolution or a pool becomes that node's own padding."""

import math

from graphopt.ir import Node, Value, dims
from graphopt.passes.common.axes import normalized_axes
from graphopt.rewrite import Match, Ops, P, known, require, rule, setting

x, weight, bias = P.var("x"), P.var("weight"), P.var("bias")
pad = P.Pad(x, mode="constant")


@rule(P.Conv(pad, weight, P.maybe(bias)), exact=False, shared=True)
def pad_into_conv(m: Match, op: Ops) -> Value:
    """Zeros around the spatial axes become the padding of a Conv."""
    require(_fill(m[pad].node) == 0, "it does not pad with zeros")
    return op.like(m.root, m[x], m[weight], m.get(bias), pads=_total_pads(m[pad].node, m.root), auto_pad=None)


@rule(P.AveragePool(pad), exact=False, shared=True)
def pad_into_average_pool(m: Match, op: Ops) -> Value:
    """Zeros around the spatial axes become padding that an AveragePool counts."""
    require(_fill(m[pad].node) == 0, "it does not pad with zeros")
    require(m.root.get("count_include_pad") or not any(m.root.get("pads", ())), "its own padding does not count")
    return op.like(m.root, m[x], pads=_pool_pads(m[pad].node, m.root), auto_pad=None, count_include_pad=1)


@rule(P.MaxPool(pad), shared=True)
def pad_into_max_pool(m: Match, op: Ops) -> Value:
    """Fold a Pad into a MaxPool if its value is never the maximum: minus infinity, or zero after a Relu."""
    fill, source = _fill(m[pad].node), m[x].producer
    require(fill == -math.inf or (fill == 0 and source is not None and source.op == "Relu"), "the padding may win")
    require(len(m.root.outputs) == 1, "positions count the padding")
    return op.like(m.root, m[x], pads=_pool_pads(m[pad].node, m.root), auto_pad=None)


def _fill(node: Node) -> float:
    constant = node.input(2)
    if constant is None:
        return float(node.get("value", 0.0))
    array = known(constant.array, "the padding value")
    require(array.size == 1, "it is ill-formed")
    return float(array.flat[0])


def _own_pads(window: Node) -> tuple[int, ...]:
    return tuple(window.get("pads", ())) if window.get("auto_pad") == "NOTSET" else ()


def _total_pads(padding: Node, window: Node) -> list[int]:
    """The padding of a convolution or a pool with that of a Pad added."""
    require(window.get("auto_pad") in ("NOTSET", "VALID"), "its own padding depends on the size")
    amounts, axes = setting(padding, "pads"), padding.input(3)
    rank = len(amounts) // 2 if axes is None else known(padding.output.rank, "the rank")
    named = range(rank) if axes is None else normalized_axes(known(axes.ints, "the axes"), rank)
    require(len(amounts) == 2 * len(set(named)) == 2 * len(named), "it is ill-formed")
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(named):
        before[axis], after[axis] = amounts[index], amounts[index + len(named)]
    require(min(amounts, default=0) >= 0, "it crops")
    require(not any(before[:2] + after[:2]), "it pads the batch or the channels")
    added = before[2:] + after[2:]
    own = _own_pads(window)
    require(added and len(own or added) == len(added), "it is ill-formed")
    return [first + second for first, second in zip(added, own or [0] * len(added), strict=True)]


def _pool_pads(padding: Node, pool: Node) -> list[int]:
    require(not pool.get("ceil_mode"), "a last window that starts in its own padding is left out")
    require(all(step == 1 for step in pool.get("dilations", ())), "a dilated window may see nothing but padding")
    pads, kernel = _total_pads(padding, pool), pool.get("kernel_shape")
    require(len(pads) == 2 * len(kernel), "it is ill-formed")
    require(all(amount < size for amount, size in zip(pads, kernel * 2, strict=True)), "it is as wide as the window")
    shape, own = padding.operands[0].shape, _own_pads(pool) or [0] * len(pads)
    for slot, amount in enumerate(pads):
        if amount > own[slot]:  # the Pad may be all that keeps this axis from being empty
            axis = slot % len(kernel) - len(kernel)
            require(shape and dims.lower_bound(shape[axis]) > 0, "onnxruntime pools no empty image")
    return pads


RULES = [pad_into_conv, pad_into_average_pool, pad_into_max_pool]
