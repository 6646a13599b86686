import json
from pathlib import Path

import pytest

import graphopt
from graphopt.cli import main
from tests.support import build

MODEL = "(float[N,4] x) => (float[N,4] y) { a = Neg(x)  b = Neg(a)  c = Sin(b)  y = Cos(c) }"
PLUGIN = """
from graphopt.rewrite import P, node_rule, rule
x = P.var()

@rule(P.Sin(x))
def small_angles(m, op):
    return m[x]

@node_rule("Cos")
def to_unknown(node, rewriter):
    rewriter.begin(node)
    new = node.graph.add_node("Mystery", node.inputs, domain="vendor", before=node)
    node.graph.replace_uses(node.output, new.output)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build(MODEL)
    model.graph.nodes[2].name = "<b>\x1b[31m"
    graphopt.save(model, "in.onnx")
    Path("plugin.py").write_text(PLUGIN)


def optimize(*flags):
    status = main(["optimize", "in.onnx", "out.onnx", "--validate", "--report", "r.json", "--report", "r.html", *flags])
    return status, json.loads(Path("r.json").read_text())["validation"], Path("r.html").read_text("utf-8")


def test_it_says_what_was_proved(capsys):
    status, found, page = optimize()
    assert (status, found["verdict"], found["rules"]) == (0, "same", {"cancel_involution": {"solver": 1}})
    for text in (capsys.readouterr().out, page):
        assert "1 proved, 0 tested, 0 neither" in text
        assert "proved for all values and sizes, by z3" in text
        assert "Assumed correct" in text


def test_a_refuted_rewrite_is_shown_and_no_model_is_written(capsys):
    status, found, page = optimize("--plugin", "plugin.py", "--skip", "to_unknown")
    error = capsys.readouterr().err
    assert (status, found["refuted"], Path("out.onnx").exists()) == (1, 1, False)
    assert "Sin" in found["refutations"][0]["counterexample"]["before"]
    assert "Refuted: small_angles at Sin node" in error
    assert "A rewrite is refuted" in page
    assert "\x1b" not in error
    assert "<b>" not in page


def test_an_unchecked_rewrite_gives_no_verdict(capsys):
    status, found, _ = optimize("--plugin", "plugin.py", "--skip", "small_angles", "--quiet")
    assert (status, found["gaps"][0]["rule"], Path("out.onnx").exists()) == (3, "to_unknown", True)
    assert "Not checked: to_unknown" in capsys.readouterr().err
