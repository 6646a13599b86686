"""Says what a file is, when it is not an ONNX model."""

import re

from graphopt.io.scanner import Malformed, Truncated

HEAD_BYTES = 4096

_EXPORT = "export the model to ONNX first"
_UNPACK = "unpack it first"
# The first match counts.
_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the real file"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script)\b", "an HTML page", "download the raw file"),
    (rb"(\xef\xbb\xbf)?\s*<\?xml", "an XML document", "download or export the model again"),
    (rb"PK\x03\x04.*(data\.pkl|constants\.pkl)", "a PyTorch checkpoint", "convert it with torch.onnx.export"),
    (rb"PK\x03\x04.{26}[^\0]*\.npy", "a NumPy archive", "give the model's file here"),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", "a PyTorch checkpoint", "convert it with torch.onnx.export"),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "give the model's file here"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed file", _UNPACK),
    (rb"[^\x08].{256}ustar", "a tar archive", _UNPACK),
    (rb".\0\0\0TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb".\0\0\0ORTM", "a model in onnxruntime's own .ort format", "give the .onnx file that it was made from"),
    (rb'.{4}\0\0\0\0\{"', "a safetensors file, which holds only weights", _EXPORT),
    (rb"\0{64}", "filled with zeros", "copy or download it again"),
)


def foreign_format(head: bytes) -> str | None:
    """The problem with a file whose first bytes are those of another format."""
    if not head:
        return "the file is empty; export or download the model again"
    if head[0] == 0x08 and head[4:8] != bytes(4):  # saves compiling the patterns
        return None
    for pattern, what, advice in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return f"this is {what}, not an ONNX model; {advice}"
    return None


def damage(head: bytes, size: int, error: Exception) -> str:
    """The problem with a binary file that does not parse."""
    if not head.startswith(b"\x08"):
        return "this is not an ONNX model, in binary or in text form"
    if isinstance(error, Truncated):
        expected = f" of at least {error.needed}" if error.needed else ""
        return f"the file is truncated after {size} bytes{expected}; copy or download it again"
    reason = str(error).lower()
    if "depth" in reason:
        return "the model is nested more deeply than protobuf can read"
    if not isinstance(error, Malformed) and "corrupt" not in reason:  # older versions of protobuf give no reason
        return "the file is damaged, or is nested more deeply than protobuf can read; copy or download it again"
    return "the file is damaged, or is not an ONNX model; copy or download it again"
