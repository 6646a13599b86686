"""Build the forms in which models are published for onnxruntime: fused, quantized and in half precision.

    python benchmarks/derived_zoo.py [NAME ...]        writes $GRAPHOPT_DERIVED/NAME, laid out like the zoo

Each is made by the tool that makes the published ones, from a model of the zoo, which has to be built first.
It needs the zoo's environment for exporting, with `onnxruntime` and `onnxruntime-genai==0.18.0`.
"""

import functools
import os
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import zoo

DERIVED = Path(os.environ.get("GRAPHOPT_DERIVED", Path.home() / ".cache" / "graphopt-derived"))

Recipe: TypeAlias = tuple[zoo.Build, list[zoo.Feeds]]


def source(name: str) -> str:
    return str(zoo.ZOO / name / "model.onnx")


def feeds_of(name: str) -> list[zoo.Feeds]:
    return [dict(np.load(zoo.ZOO / name / f"inputs_{index}.npz")) for index in (0, 1)]


def fused_bert(name: str, heads: int, width: int, *, half: bool = False) -> Recipe:
    """As optimum's O2 and O4 files are made."""

    def build(path: str, feeds: zoo.Feeds) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        model = optimize_model(source(name), "bert", heads, width, opt_level=0)
        if half:
            model.convert_float_to_float16(keep_io_types=True)
        model.save_model_to_file(path)

    return build, feeds_of(name)


def four_bits(name: str) -> Recipe:
    """As the q4 files for transformers.js are made."""

    def build(path: str, feeds: zoo.Feeds) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load(source(name)), block_size=32, is_symmetric=True)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return build, feeds_of(name)


def static(name: str, form: str) -> Recipe:
    """Calibrated on the zoo's noise: these test operators and speed, and not accuracy."""

    def build(path: str, feeds: zoo.Feeds) -> None:
        import onnxscript.optimizer
        from onnxruntime import quantization as q

        onnx.save(onnxscript.optimizer.optimize(onnx.load(source(name))), path)
        reader = types.SimpleNamespace(get_next=functools.partial(next, iter(feeds_of(name)), None))
        codes = {"activation_type": q.QuantType.QUInt8, "weight_type": q.QuantType.QInt8}
        q.quantize_static(path, path, reader, q.QuantFormat[form], per_channel=True, reduce_range=True, **codes)

    return build, feeds_of(name)


def dynamic(name: str) -> Recipe:
    def build(path: str, feeds: zoo.Feeds) -> None:
        from onnxruntime import quantization as q

        q.quantize_dynamic(source(name), path, weight_type=q.QuantType.QUInt8)

    return build, feeds_of(name)


def smollm2(precision: str, *, exact: bool = False) -> Recipe:
    """As onnxruntime-genai's builder writes it. `exact` keeps MatMulNBits from rounding its input to int8."""

    def build(path: str, feeds: zoo.Feeds) -> None:
        import onnxruntime_genai
        from huggingface_hub import snapshot_download

        builder = Path(onnxruntime_genai.__file__).parent / "models" / "builder.py"
        files = {"allow_patterns": ["*.json", "*.txt", "model.safetensors"], "ignore_patterns": ["*/*"]}
        folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", **files)
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["-i", folder, "-o", f"{scratch}/out", "-c", f"{scratch}/cache", "-p", precision, "-e", "cpu"]
            subprocess.run([sys.executable, builder, *flags, "--extra_options", "hf_token=false"], check=True)
            model = onnx.load(f"{scratch}/out/model.onnx")
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if exact and attribute.name == "accuracy_level":
                attribute.i = 0
        onnx.save(model, path)

    steps = [zoo.step(*sizes, layers=30, heads=3) for sizes in ((1, 1, 128), (2, 5, 0))]
    return build, [{name.replace("past.", "past_key_values."): x for name, x in feeds.items()} for feeds in steps]


MODELS: dict[str, Callable[[], Recipe]] = {
    "minilm_fused": lambda: fused_bert("minilm", 12, 384),
    "minilm_fused_fp16": lambda: fused_bert("minilm", 12, 384, half=True),
    "minilm_q4": lambda: four_bits("minilm"),
    "resnet50_qdq_int8": lambda: static("resnet50", "QDQ"),
    "resnet50_qlinear_int8": lambda: static("resnet50", "QOperator"),
    "nakdimon_int8": lambda: dynamic("nakdimon"),
    "smollm2_genai": lambda: smollm2("fp32"),
    "smollm2_q4": lambda: smollm2("int4", exact=True),
    "smollm2_q4_fast": lambda: smollm2("int4"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        zoo.build_all({name: MODELS[name]()}, [], DERIVED)
