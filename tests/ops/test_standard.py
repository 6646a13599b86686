"""Every standard operator has a definition, and what one lacks is listed here."""

import re
from pathlib import Path

import pytest

import graphopt
from graphopt.ir.registry import standard_operators
from graphopt.ir.schema import operators
from graphopt.ops import Trait, operators_with
from graphopt.testing import check_operator
from graphopt.testing.generation.recipes import sampled_operators
from graphopt.testing.operators import lacking

LACKING = {
    "kernel or expansion": (" "),
    "shapes": (
        "AffineGrid CausalConvWithState CenterCropPad Col2Im DequantizePacked GeGLU GroupedMatMul ImageDecoder "
        "LinearAttention MaxRoiPool MaxUnpool MelWeightMatrix Pack StringNormalizer StringSplit SwiGLU "
        "TfIdfVectorizer Unpack "
    ),
    "cost": (
        "CausalConvWithState GroupedMatMul ImageDecoder LinearAttention NonMaxSuppression RegexFullMatch "
        "TfIdfVectorizer "
    ),
    "sample": (
        "Acos Acosh AffineGrid Asin Atanh Attention Bernoulli BitCast BitShift BlackmanWindow CausalConvWithState "
        "CenterCropPad Col2Im Compress Constant ConvInteger CumProd DFT DeformConv DequantizePacked Det "
        "DynamicQuantizeLinear Expm1 EyeLike GRU GeGLU GlobalLpPool GridSample GroupNormalization GroupedMatMul "
        "HammingWindow HannWindow ImageDecoder LRN LSTM LinearAttention Log1p LogCumSumExp LpPool MatMulInteger "
        "MaxRoiPool MaxUnpool MeanVarianceNormalization MelWeightMatrix Multinomial NegativeLogLikelihoodLoss "
        "NonMaxSuppression Optional OptionalGetElement OptionalHasElement Pack QLinearConv QLinearMatMul "
        "QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike RegexFullMatch "
        "ReverseSequence RoiAlign RotaryEmbedding STFT Scatter ScatterElements SequenceConstruct SequenceEmpty "
        "SequenceErase SequenceInsert SequenceLength Shrink SoftmaxCrossEntropyLoss SplitToSequence StringConcat "
        "StringNormalizer StringSplit SwiGLU Swish Tan TensorScatter TfIdfVectorizer Unique Unpack Upsample "
    ),
}
"""In the default domain. Without a rule for shapes, onnx's inference is asked."""


def test_every_operator_has_a_definition():
    assert sorted(standard_operators()) == sorted(operators())


@pytest.mark.parametrize("part", ["kernel or expansion", "shapes", "cost", "sample"])
def test_no_other_definition_lacks_a_part(part):
    found = {op for op, definition in standard_operators().items() if "::" not in op and part in lacking(definition)}
    assert found - set(LACKING[part].split()) == set()


@pytest.mark.parametrize("op", sampled_operators())
def test_the_parts_of_a_definition_agree(op):
    check_operator(standard_operators()[op], cases=16)


def test_no_list_of_operators_restates_a_trait():
    """A decorator that registers code for some operators is not such a list."""
    by_operators = {operators_with(trait): trait for trait in Trait if len(operators_with(trait)) > 1}
    restated = []
    for package in (graphopt.passes, graphopt.rewrite, graphopt.runtime):
        for path in Path(package.__file__).parent.rglob("*.py"):
            for listed in re.findall(r'[(\[{]((?:\s*"\w+",?)+)\s*[)\]}](?!\n(?:def|@))', path.read_text("utf-8")):
                if trait := by_operators.get(frozenset(re.findall(r"\w+", listed))):
                    restated.append((path.name, trait))
    assert restated == []
