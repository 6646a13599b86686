"""A model for OpenVINO."""

from graphopt.manager.target import IntegerForms
from graphopt.targets import portable, runners

_MISSING = """
    Bernoulli BitCast CausalConvWithState CumProd DequantizePacked Det Expm1 GeGLU GroupedMatMul ImageDecoder
    LinearAttention Log1p LogCumSumExp MelWeightMatrix OptionalGetElement OptionalHasElement Pack SwiGLU
    TfIdfVectorizer Unpack
"""
"""OpenVINO 2026.5 has no conversion rule for these."""

TARGET = portable.TARGET.extend(
    "openvino",
    doc=__doc__,
    runner=runners.OPENVINO,
    without_operators=_MISSING.split(),
    integer_forms=IntegerForms(
        convolution_outputs=False, dynamic="implicit", whole_blocks=True, private_weights=False, forms_gemm=False
    ),
)
