"""A model for MNN."""

from graphopt.ir import Node
from graphopt.rewrite import RuleSet
from graphopt.targets import portable, runners
from graphopt.targets.mnn.rules import (
    cast_to_nonzero,
    casts_to_bool,
    gru_to_loop,
    hide_exact_gelu,
    multiply_integers_as_floats,
    spell_out_defaults,
    unit_constants_to_scalars,
)
from graphopt.targets.padding import crop_with_slice, crops
from graphopt.targets.recurrences import batch_comes_first, name_recurrent_outputs, runs_backwards, unreverse_recurrence

_MISSING = """
    AffineGrid Attention Bernoulli BitCast BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow
    CausalConvWithState CenterCropPad Col2Im ConvInteger CumProd DFT DeformConv DequantizePacked GeGLU
    GroupNormalization GroupedMatMul HammingWindow HannWindow Hardmax ImageDecoder IsInf IsNaN LinearAttention
    LogCumSumExp MatMulInteger MelWeightMatrix Mish OptionalGetElement OptionalHasElement Pack QLinearConv
    QLinearMatMul RMSNormalization RotaryEmbedding Scan SwiGLU Swish TensorScatter TfIdfVectorizer Unpack
"""
"""The converter of MNN 3.6 does not list these."""

_WRONG = "DequantizeLinear DynamicQuantizeLinear GRU Less QuantizeLinear Round Shrink"
"""MNN 3.6 runs these, and gives wrong values on the simplest inputs."""

_FIXED_AXES = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")


def ignored_setting(node: Node) -> str | None:
    """MNN 3.6 goes on without these, and gives wrong values."""
    if node.op in _FIXED_AXES and node.input(1) is not None:
        return f"{node.op} with its axes as an input is not supported"
    if node.op in ("ScatterElements", "ScatterND") and node.get("reduction", "none") != "none":
        return f"{node.op} with a reduction is not supported"
    if node.op == "Split" and node.input(1) is None and node.opset >= 18 and not _splits_evenly(node):
        return "Split into uneven parts is not supported"
    if node.op == "PRelu" and not _has_slope_per_channel(node):
        return "PRelu with a slope that is not per channel is not supported"
    return None


def _splits_evenly(node: Node) -> bool:
    shapes = {value.shape for value in node.outputs}
    return len(shapes) == 1 and None not in shapes


def _has_slope_per_channel(node: Node) -> bool:
    rank, shape = node.output.rank, node.operands[1].shape
    if rank is None or shape is None:
        return False
    return all(size == 1 or axis == 1 for axis, size in enumerate(shape, rank - len(shape)))


_RULES = [
    cast_to_nonzero,
    unit_constants_to_scalars,
    spell_out_defaults,
    hide_exact_gelu,
    crop_with_slice,
    unreverse_recurrence,
]

TARGET = portable.TARGET.extend(
    "mnn",
    doc=__doc__,
    runner=runners.MNN,
    without_operators=[*_MISSING.split(), *_WRONG.split()],
    limits=[casts_to_bool, crops, runs_backwards, batch_comes_first, ignored_setting],
    rules=[multiply_integers_as_floats, gru_to_loop],
    after=[RuleSet(_RULES, name="mnn_quirks"), name_recurrent_outputs],
)
