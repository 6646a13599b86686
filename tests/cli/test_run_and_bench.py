import json

import numpy as np
import onnx
import pytest

from graphopt.cli import main
from tests.session.models import floats, parse

MODEL = """g (float[n, 2] x, string[1] word) => (float[n, 2] file, seq(float[?, ?]) rows, string[1] echo) {
    [wave] file = Sin(x)  rows = SplitToSequence(x)  echo = Identity(word) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "m.onnx")
    np.savez("feeds.npz", x=floats([0, 1], [2, 3]), word=["\x1b[2Jhi"])
    np.savez("double.npz", x=np.zeros((1, 2)), word=["hi"])


def test_run_shows_and_saves_the_outputs(capsys):
    assert main(["run", "m.onnx", "--feeds", "feeds.npz", "-o", "out.npz"]) == 0
    shown = capsys.readouterr().out
    assert "float32[2, 2]" in shown and "0.84147" in shown and "a sequence of 2" in shown and "\x1b" not in shown
    saved = dict(np.load("out.npz"))
    assert list(saved) == ["file", "rows.0", "rows.1", "echo"] and saved["rows.1"].tolist() == [[2, 3]]
    np.testing.assert_allclose(saved["file"], np.sin([[0, 1], [2, 3]]), rtol=1e-6)


@pytest.mark.parametrize("size", [["--dim", "n=5"], ["--input-shape", "x:5x2", "--no-optimize", "--threads", "1"]])
def test_run_makes_up_feeds_and_says_so(capsys, size):
    assert main(["run", "m.onnx", "--outputs", "file", *size]) == 0
    shown = capsys.readouterr()
    assert "generated feeds: x float32[5, 2]" in shown.err and "float32[5, 2]" in shown.out and "rows" not in shown.out


def test_bench_reports_percentiles_operators_and_a_trace(capsys):
    assert main(["bench", "m.onnx", "--feeds", "feeds.npz", "--runs", "10", "--json", "--trace", "trace.json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    latency = figures["latency_ms"]
    assert figures["runs"] == 10 and 0 < latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
    assert {row["op"]: row["steps"] for row in figures["operators"]}["SplitToSequence"] == 1
    assert sum(row["share"] for row in figures["operators"]) == pytest.approx(1)
    with open("trace.json") as file:
        assert [event["name"] for event in json.load(file)].count("model_run") == 2
    assert main(["bench", "m.onnx", "--seconds", "0"]) == 0
    assert "p99" in (shown := capsys.readouterr().out) and "SplitToSequence" in shown


@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["m.onnx", "--feeds", "absent.npz"], "no such file"),
        (["m.onnx", "--feeds", "double.npz"], "input 'x' expects float[n, 2], but was given float64[1, 2]"),
        (["m.onnx", "--outputs", "row"], "error: unknown output 'row'; did you mean 'rows'"),
        (["m.onnx", "--dim", "m=1"], "unknown dimension 'm'"),
        (["m.onnx", "--input-shape", "x:1,3"], "axis 1 must be 2"),
        (["m.onnx", "--input-shape", "x:n,2"], "needs a number for each size"),
        (["m.onnx", "--input-shape", "1,2"], "needs the name of its input"),
        (["m.onnx", "--feeds", "feeds.npz", "--dim", "n=1"], "do not go with --feeds"),
    ],
)
def test_bad_input_gets_one_line(capsys, command, arguments, message):
    assert main([command, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", [["run", "--save"], ["bench", "--trace"]])
@pytest.mark.parametrize("path", ["./m.onnx", "feeds.npz"])
def test_a_result_never_replaces_the_model_or_the_feeds(capsys, tmp_path, command, path):
    before = (tmp_path / path).read_bytes()
    assert main([*command, path, "m.onnx", "--feeds", "feeds.npz"]) == 2
    assert "also uses that file" in capsys.readouterr().err and (tmp_path / path).read_bytes() == before
