"""A model for OpenVINO."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("openvino", doc=__doc__)
