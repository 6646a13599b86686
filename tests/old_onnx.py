"""What lets the tests run on a release of onnx that is older than graphopt's table of operators."""

import onnx
import onnx.parser
import pytest
from google.protobuf.message import Message

from graphopt.ir.schema import newest_opsets

ONNX_OPSET = onnx.defs.onnx_opset_version()
"""The newest that the installed onnx can check, or has reference results for."""

IS_OLD = newest_opsets()[""] > ONNX_OPSET
needs_new_onnx = pytest.mark.skipif(IS_OLD, reason="the installed onnx is older than the table of operators")


def mend_parser():
    """For `alpha: float = 1`, an old parser sets the integer field too, and then onnxruntime refuses the model."""
    parse = onnx.parser.parse_model
    onnx.parser.parse_model = lambda text: _without_stray_integers(parse(text))


def _without_stray_integers(message):
    if isinstance(message, onnx.AttributeProto) and message.type == onnx.AttributeProto.FLOAT:
        message.ClearField("i")
    for field, content in message.ListFields():
        if field.message_type and field.message_type.name != "TensorProto":
            for part in [content] if isinstance(content, Message) else content:
                _without_stray_integers(part)
    return message
