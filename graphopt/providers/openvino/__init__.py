"""`OpenVINOExecutionProvider`. It imports OpenVINO only when it compiles."""

from graphopt.providers.openvino.provider import OpenVINOProvider

__all__ = ["OpenVINOProvider"]
