import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.session.models import decoder, parse

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_generation_gives_onnxruntimes_tokens(tmp_path):
    onnx.save(decoder(), tmp_path / "decoder.onnx")
    judge = onnxruntime.InferenceSession(tmp_path / "decoder.onnx")
    names = [value.name for value in judge.get_inputs()]
    tokens, fresh, cache = [1, 5], [1, 5], [np.zeros((1, 1, 0, 4), np.float32)] * 4
    for _ in range(20):
        logits, *cache = judge.run(None, dict(zip(names, [[fresh], [[1] * len(tokens)], *cache], strict=True)))
        fresh = [int(logits[0, -1].argmax())]
        tokens += fresh
    assert len(set(tokens[2:])) > 1
    assert run_example("generate.py", tmp_path / "decoder.onnx", "--prompt", 1, 5).split() == list(map(str, tokens[2:]))


def test_batches_on_a_local_dask_cluster(tmp_path):
    model = parse("g (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {2, 3}> { y = MatMul(x, w) }")
    onnx.save(model, tmp_path / "model.onnx")
    rows = np.arange(50, dtype=np.float32).reshape(25, 2)
    np.save(tmp_path / "rows.npy", rows)
    run_example(
        "dask_batches.py", *(tmp_path / name for name in ("model.onnx", "rows.npy", "y.npy")), "--batch-size", 4
    )
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), rows @ [[2], [3]])


def test_the_demo_shows_a_smaller_a_checked_a_targeted_and_an_extended_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))
    printed = run_example("demo.py")
    assert "Same: all outputs agree" in printed and "Checked 1 rewrite" in printed
    for name, formed in {"optimized": "Gelu", "for_onnxruntime": "MultiHeadAttention", "extended": "Abs"}.items():
        assert formed in {node.op_type for node in onnx.load(f"build/demo/{name}.onnx").graph.node}
