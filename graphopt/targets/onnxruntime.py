"""A model for onnxruntime."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("onnxruntime", doc=__doc__)
