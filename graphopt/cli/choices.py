"""The targets and quantization schemes, as `--help` lists them. Importing the real ones would make `--help` slow."""

import argparse
from collections.abc import Mapping

TARGETS = {
    "portable": "the default: safe for any runtime or quantizer that comes next",
    "smallest": "the fewest nodes that onnxruntime loads and runs no slower",
    "standard": "like portable, with only standard ONNX operators",
    "onnxruntime": "the fastest on its CPU kernels, with com.microsoft operators",
    "openvino": "replaces the operators that OpenVINO lacks",
    "opencv": "works around what OpenCV's dnn module lacks or gets wrong",
    "tract": "works around what tract lacks or gets wrong",
    "mnn": "works around what MNN lacks or gets wrong",
    "tensorrt": "follows TensorRT's operator table; never run on TensorRT",
    "webnn": "follows WebNN's operator table; never run on WebNN",
}

SCHEMES = {
    "int8-dynamic": "8-bit weights; activations are quantized at run time",
    "int8": "static: 8-bit weights and activations; needs --calibration",
    "int4": "4-bit weights in blocks, float activations; for language models",
}


def list_in_help(parser: argparse.ArgumentParser, title: str, choices: Mapping[str, str]) -> None:
    """Add a table to the end of a command's help."""
    table = "\n".join([f"{title}:", *(f"  {name:<14}{meaning}" for name, meaning in choices.items())])
    parser.epilog = f"{parser.epilog}\n\n{table}" if parser.epilog else table
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
