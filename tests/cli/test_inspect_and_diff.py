import json

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.cli import main
from tests.reporting.models import hostile, layers
from tests.support import build


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        graphopt.save(graphopt.load(model) if isinstance(model, onnx.ModelProto) else model, path, **options)
        return str(path)

    return save


def test_inspect_prints_the_figures_and_its_assumptions(saved, capsys):
    assert main(["inspect", saved(layers())]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Input x float[N, 2, 4, 4]", "Opsets: ai.onnx 18", "Parameters 19", "Multiply-adds 96"} <= set(lines)
    assert any(line.startswith("Assumed N=1.") for line in lines)


def test_inspect_as_json(saved, capsys):
    assert main(["inspect", saved(layers()), "--json", "--dim", "N=3"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["format_version"], found["placement"]) == ("graphopt-inspect", 1, None)
    assert (found["inputs"][0]["shape"], found["operators"]["Conv"], found["parameters"]) == (["N", 2, 4, 4], 1, 19)
    assert found["parameter_bytes"] == sum(entry["bytes"] for entry in found["parameters_by_type"].values()) > 19
    assert (found["cost"]["multiply_adds"], found["cost"]["assumed"]) == (288, {})


@pytest.mark.parametrize("flags", [["--dim", "M=1"], ["--input-shape", "z:1"], ["--input-shape", "x:1,2"]])
def test_inspect_refuses_sizes_for_what_is_not_there(saved, capsys, flags):
    assert main(["inspect", saved(layers()), *flags]) == 2
    out, err = capsys.readouterr()
    assert not out and len(err.splitlines()) == 1


def test_names_cannot_steer_the_terminal(saved, capsys):
    path = saved(hostile())
    assert (main(["inspect", path]), main(["diff", path, saved(layers()), "--all"])) == (0, 1)
    out = capsys.readouterr().out
    assert "[bold red]\\x1b[2J" in out and "\x1b" not in out and "\u202e" not in out


def test_where_weights_are_stored_is_no_difference(saved, capsys):
    model = build("(float[64] x) => (y) { y = MatMul(x, w) }", w=(64, 64))
    assert main(["diff", saved(model), saved(model, external_data=True)]) == 0
    assert capsys.readouterr().out == "The models are identical.\n"


def test_diff_finds_each_kind_of_change(saved, capsys):
    text = """(float[{}] x, bool c) => (y) {{ a = Add(x, w) y = If(c) <
        then_branch = t () => (p) {{ p = Elu<alpha = {}>(a) }}, else_branch = e () => (q) {{ q = {}(a) }}> }}"""
    first = build(text.format("N", 1.0, "Neg"), w=np.float32([1, 2, 3]))
    second = build(text.format(3, 2.0, "Abs"), opset=19, w=np.float32([1, 2.5, 3]), extra=(1,))
    assert main(["diff", saved(first), saved(second), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    changes = [tuple(c.values()) for part in ("header", "inputs", "outputs", "nodes", "weights") for c in found[part]]
    assert changes == [
        ("changed", "opset ai.onnx", "18 -> 19", ""),
        ("changed", "x", "float[N] -> float[3]", ""),
        ("changed", "p", "Elu: alpha 1 -> 2", "y/then_branch"),
        ("changed", "q", "Neg -> Abs", "y/else_branch"),
        ("changed", "w", "float[3]: 1 of 3 values, by up to 0.5", ""),
        ("added", "extra", "float[1]", ""),
    ]


def test_a_doc_string_alone_is_a_difference(saved, capsys):
    proto = layers().to_proto()
    proto.graph.node[0].doc_string = "new"
    assert main(["diff", saved(layers()), saved(proto)]) == 1
    assert "only in details" in capsys.readouterr().out


def test_many_changes_fit_a_screen(saved, capsys):
    ops = ["Neg", "Abs", "Sin", "Cos", "Tan", "Exp", "Log", "Erf", "Relu", "Tanh", "Ceil", "Sign", "Sqrt", "Elu"]
    nodes = " ".join(f"v{n + 1} = {ops[n % len(ops)]}(v{n})" for n in range(500))
    paths = saved(build(f"(float v0) => (v500) {{ {nodes} }}")), saved(layers())
    assert main(["diff", *paths]) == 1
    assert len(capsys.readouterr().out.splitlines()) <= 36
    assert main(["diff", *paths, "--all"]) == 1
    assert len(capsys.readouterr().out.splitlines()) > 500


def test_diff_of_a_missing_file_is_bad_input(saved, tmp_path):
    assert main(["diff", saved(layers()), str(tmp_path / "none.onnx")]) == 2
