"""A model for TensorRT."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("tensorrt", doc=__doc__)
