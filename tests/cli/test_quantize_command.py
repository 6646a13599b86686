import json

import numpy as np
import pytest

import graphopt
from graphopt.cli.main import main
from tests.quantizer import models
from tests.support import ops


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = models.mlp()
    model.graph.nodes[0].name = "<script>\x1b[2J"
    graphopt.save(model, "in.onnx")
    (tmp_path / "samples").mkdir()
    for index, feeds in enumerate(models.vectors()):
        np.savez(f"samples/{index}.npz", **feeds)
    return tmp_path


def quantize(*flags):
    return main(["quantize", "in.onnx", "out.onnx", *flags])


def test_without_data_it_is_dynamic(folder, capsys):
    assert quantize() == 0
    assert ops(graphopt.load("out.onnx")).count("MatMulInteger") == 3
    assert "The error was not measured" in capsys.readouterr().out


def test_it_ends_with_the_size_and_the_error(folder, capsys):
    assert quantize("--calibration", "samples", "-v", "--report", "r.json", "--report", "r.html") == 0
    printed, page = capsys.readouterr().out, (folder / "r.html").read_text()
    found = json.loads((folder / "r.json").read_text())["quantization"]
    assert "Size: " in printed and "Error on 2 samples not calibrated on" in printed
    assert f"{found['errors']['y']:.3g}" in printed and "\x1b" not in printed
    assert found["scheme"] == "int8" and sum(layer["share"] for layer in found["layers"]) == pytest.approx(1)
    assert "Error by layer" in page and f"third: {found['layers'][2]['share']:.1%}" in page and "<script" not in page


def test_a_bound_that_cannot_be_met_writes_nothing(folder, capsys):
    assert quantize("--calibration", "samples", "--max-error", "0.0001%", "--report", "r.json") == 1
    assert capsys.readouterr().err.endswith("Nothing was written.\n")
    assert sorted(path.name for path in folder.iterdir()) == ["in.onnx", "samples"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scheme", "int8"], "int8 needs sample feeds"),
        (["--max-error", "0.1"], "--max-error needs sample feeds"),
        (["--calibration", "absent"], "absent: no such file"),
        (["--exclude", "nothing"], "unknown layer 'nothing'"),
        (["--target", "tensorrt"], "no dynamic quantization"),
        (["--calibration", "samples", "--providers", "abacus"], "unknown provider 'abacus'"),
    ],
)
def test_bad_usage_gets_one_line(folder, capsys, flags, cause):
    assert quantize(*flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("graphopt: error: ") and cause in line and "failed" not in line
    assert not (folder / "out.onnx").exists()
