"""Like `portable`, with only ONNX's own operators. The opset is raised if that needs it."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("standard", doc=__doc__, domains=())
