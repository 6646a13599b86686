"""A model for tract."""

from graphopt.rewrite import RuleSet
from graphopt.targets import portable, runners
from graphopt.targets.padding import crop_with_slice, crops
from graphopt.targets.recurrences import name_recurrent_outputs, runs_backwards, unreverse_recurrence
from graphopt.targets.tract.scans import dynamic_batch_to_loop, loop_to_scan
from graphopt.targets.tract.sizes import (
    align_concat_sizes,
    align_recurrent_batch,
    declare_input_sizes_only,
    hide_compared_range,
    strided_slice_to_gather,
)

_MISSING = """
    AffineGrid Bernoulli BitCast CausalConvWithState CenterCropPad Col2Im CumProd DeformConv DequantizePacked Det Expm1
    GeGLU GroupedMatMul ImageDecoder LinearAttention Log1p LogCumSumExp Loop LpPool MaxUnpool NegativeLogLikelihoodLoss
    OptionalGetElement OptionalHasElement Pack ReverseSequence RoiAlign SoftmaxCrossEntropyLoss SwiGLU TensorScatter
    TfIdfVectorizer Unique Unpack Upsample
"""
"""tract 0.23 calls these unimplemented."""

_WRONG = "Attention GlobalLpPool"
"""tract 0.23 gives wrong values for these; for Attention, when it is causal with a cache, or has a window."""

_RULES = [
    crop_with_slice,
    align_concat_sizes,
    hide_compared_range,
    strided_slice_to_gather,
    unreverse_recurrence,
]

TARGET = portable.TARGET.extend(
    "tract",
    doc=__doc__,
    without_types=["int4", "uint4"],
    runner=runners.TRACT,
    without_operators=[*_MISSING.split(), *_WRONG.split()],
    limits=[crops, runs_backwards],
    skip=["annotate_shapes"],
    rules=[loop_to_scan],
    after=[
        align_recurrent_batch,
        RuleSet([dynamic_batch_to_loop, loop_to_scan], name="tract_layers"),
        RuleSet(_RULES, name="tract_quirks"),
        name_recurrent_outputs,
        declare_input_sizes_only,
    ],
)
