"""The opsets beyond which onnxruntime loses an operator, or its speed."""

LAST_LOADABLE = {
    **dict.fromkeys(["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"], 21),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike", "GlobalLpPool", "MaxRoiPool", "RoiAlign"], 21),
    "Swish": 24,
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear", "Optional", "OptionalGetElement", "OptionalHasElement"], 27),
}
"""As of onnxruntime 1.32, which has neither a kernel nor a definition that it can expand for each at the next opset."""

LAST_FAST_ATTENTION = 24
"""Beyond it, onnxruntime 1.32 runs Attention as the function that defines it, several times slower than the formula."""
