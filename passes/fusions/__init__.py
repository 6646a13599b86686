"""Operator fusion: rules that replace a formula with one operator, where the model's opset has it."""

from graphopt.passes.fusions import (
    activations,
    attention,
    attention_heads,
    attention_inputs,
    normalizations,
    parameters,
    rotary,
    softmax,
)
from graphopt.passes.fusions.advice import request_new_operators, suggest_opset
from graphopt.passes.fusions.assumptions import assume_regular_attention
from graphopt.passes.fusions.parameters import fuse_group_normalization
from graphopt.rewrite import RuleSet

__all__ = ["FUSIONS", "assume_regular_attention", "fuse_group_normalization", "request_new_operators", "suggest_opset"]

FUSIONS = RuleSet(
    [
        *activations.RULES,
        *softmax.RULES,
        *normalizations.RULES,
        *parameters.RULES,
        *rotary.RULES,
        *attention.RULES,
        *attention_inputs.RULES,
        *attention_heads.RULES,
    ],
    name="fusions",
    doc="Replace formulas by the operators that the model's opset has for them.",
)
