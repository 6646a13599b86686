"""The operators of `ai.onnx.ml`. Where their specification is silent, they follow onnxruntime, as exporters do."""

DOMAIN = "ai.onnx.ml"
