"""ONNX's three text forms. A file is read by its content, and written by its extension."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from graphopt.errors import ModelError, one_line
from graphopt.io.limits import MAX_NESTING
from graphopt.ir.protos import ModelProto

JSON, TEXTPROTO, ONNX_TEXT = "JSON", "textproto", "ONNX text"

_EXTENSIONS = {
    **dict.fromkeys([".json", ".onnxjson"], JSON),
    **dict.fromkeys([".textproto", ".txtpb", ".prototxt", ".pbtxt"], TEXTPROTO),
    **dict.fromkeys([".onnxtxt", ".onnxtext"], ONNX_TEXT),
}
_UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_MESSAGE_DEPTH = 100  # as in the binary form


def form_for(path: Path) -> str | None:
    """None stands for the binary form."""
    return _EXTENSIONS.get(path.suffix.lower())


def is_text(head: bytes) -> bool:
    """A binary model is full of control characters, as a rule from its first byte on."""
    return head.startswith(_UTF16_MARKS) or not re.search(rb"[\x00-\x08]", head[:256])


def parse_text(data: bytes) -> ModelProto:
    try:
        source = data.decode("utf-16" if data.startswith(_UTF16_MARKS) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"this is neither a binary ONNX model nor UTF-8 text (byte {error.start})") from None
    start = re.match(r"(?:\s|#.*)*+(.?)", source)
    form = {"{": JSON, "<": ONNX_TEXT}.get(start[1] if start else "", TEXTPROTO)
    try:
        return _parse(source, form)
    except ModelError:
        raise
    except Exception as error:  # the three parsers share no error type, and let many built-in ones through
        raise ModelError(f"this text is not an ONNX model; read as {form}: {_cause(error)}") from None


def _parse(source: str, form: str) -> ModelProto:
    if form == JSON:
        from google.protobuf import json_format

        return json_format.Parse(source, ModelProto(), max_recursion_depth=_MESSAGE_DEPTH)
    if form == TEXTPROTO:
        from google.protobuf import text_format

        return text_format.Parse(source, ModelProto())
    import onnx.parser

    _check_brackets(source)
    return onnx.parser.parse_model(source)


def _check_brackets(source: str) -> None:
    """onnx's parser recurses in C++, where running out of stack ends the process."""
    depth = 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|[(){}]', source, re.DOTALL):
        depth = max(0, depth + (token[0] in "({") - (token[0] in ")}"))
        if depth > _MESSAGE_DEPTH:
            raise ModelError(f"the text is nested past the limit of {MAX_NESTING} levels")


def _cause(error: Exception) -> str:
    detail = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
    return one_line(detail, 200)


def format_text(proto: ModelProto, form: str) -> bytes:
    try:
        if form == JSON:
            from google.protobuf import json_format

            return json_format.MessageToJson(proto, preserving_proto_field_name=True).encode()
        if form == TEXTPROTO:
            from google.protobuf import text_format

            return text_format.MessageToString(proto).encode()
        import onnx.printer

        return onnx.printer.to_text(proto).encode()
    except (ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"this model cannot be written as {form} ({_cause(error)}); save it as .onnx") from None
