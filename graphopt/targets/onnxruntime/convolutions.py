"""A form that reaches onnxruntime's convolution kernels for blocks of channels, which take only float images."""

import math

import numpy as np

from graphopt.ir import DType, Graph, Value, dims
from graphopt.passes.common.neighbours import reads_quantized
from graphopt.passes.weights.edits import may_rewrite
from graphopt.rewrite import Match, Ops, P, known, require, rule
from graphopt.targets.smallest import SMALL_FAN_IN

_SHORT_ROW = 32
"""The plain kernel fills its vectors with positions, so below this it is mostly idle."""

_MANY_FILTERS = 512
"""The blocked kernel gives a thread 64 filters of one row. With fewer, a long row would leave most threads idle."""

_FEWEST_FILTERS = 16

_ANY_CHANNELS, _CHANNEL_UNIT = 8, 4
"""Above the first number of input channels, the blocked kernel takes only multiples of the second."""

x, weight, bias = P.var("x"), P.const("weight"), P.const("bias")


def _is_streaming(graph: Graph) -> bool:
    """Whether it takes one step of a recurrent layer for each call, and so gets a few frames at a time."""
    layers = [node for node in graph if node.op in ("GRU", "LSTM", "RNN")]
    lengths = {(node.operands[0].shape or (None, None))[node.get("layout", 0)] for node in layers}
    return lengths == {1}


@rule(P.Conv(x, weight, P.maybe(bias)), exact=False, grows=True)
def convolve_row_as_image(m: Match, op: Ops) -> Value:
    """A Conv over one axis works on an image of one row, if that is short or the filters are many."""
    node, filters = m.root, known(m[weight].constant)
    require(m[x].rank == 3 and m[x].dtype is DType.FLOAT and node.get("group") == 1, "it is no dense Conv of rows")
    require(may_rewrite(m[weight]) and not reads_quantized(node), "the weight is shared, or the input quantized")
    count, channels, width = filters.shape
    require(count >= _FEWEST_FILTERS and math.prod(filters.shape[1:]) > SMALL_FAN_IN, "it is too small to gain")
    is_short = dims.upper_bound(known(node.output.shape, "the shape")[2]) <= _SHORT_ROW
    require(is_short or count >= _MANY_FILTERS or _is_streaming(node.graph), "it would run on too few threads")
    settings = {
        name: (1, *node.get(name)) for name in ("dilations", "kernel_shape", "strides") if name in node.attributes
    }
    if pads := node.attributes.get("pads"):
        settings["pads"] = (0, pads[0], 0, pads[1])
    rows, image_weight = m[x], op.constant(filters.reshaped((count, channels, 1, width)))
    if channels > _ANY_CHANNELS and (missing := -channels % _CHANNEL_UNIT):
        rows = op.Pad(rows, pads=[0, 0, 0, 0, missing, 0])
        image_weight = op.constant(np.pad(m.array(weight)[:, :, None], [(0, 0), (0, missing), (0, 0), (0, 0)]))
    return op.Squeeze(op.like(node, op.Unsqueeze(rows, axes=[2]), image_weight, m.get(bias), **settings), axes=[2])
