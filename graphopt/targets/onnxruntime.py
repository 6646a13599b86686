"""A model for onnxruntime."""

from graphopt.targets import portable, runners

TARGET = portable.TARGET.extend("onnxruntime", doc=__doc__, runner=runners.ONNXRUNTIME)
