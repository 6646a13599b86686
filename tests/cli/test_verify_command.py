import subprocess
import sys

import numpy as np
import pytest

import graphopt
from graphopt.cli import main
from graphopt.testing import NotEquivalent, assert_equivalent
from tests.support import build

CHAIN = """(float[N,4] x) => (float[N,4] y) {
    a = Identity(x)  b = Neg(a)  c = Neg(b)  d = MatMul(c, w)  e = Sin(d)  f = Identity(e)  y = Tanh(f)
}"""
WRONG_RULE = """
from graphopt.rewrite import P, rule
x = P.var()
@rule(P.Sin(x))
def small_angles(m, op):
    return m[x]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weight = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    graphopt.save(build(CHAIN, w=weight), "a.onnx")
    graphopt.save(build(CHAIN, w=weight * np.float32(1.05)), "b.onnx")
    return tmp_path


def test_the_exit_status_is_the_verdict(capsys):
    assert main(["verify", "a.onnx", "a.onnx"]) == 0
    assert "Same: all outputs agree exactly" in capsys.readouterr().out
    assert main(["verify", "a.onnx", "b.onnx"]) == 1
    assert "First divergence: 'd', from MatMul" in capsys.readouterr().out
    np.savez("nan.npz", x=np.full((2, 4), np.nan, np.float32))
    assert main(["verify", "a.onnx", "b.onnx", "--feeds", "nan.npz"]) == 3
    assert main(["verify", "a.onnx", "missing.onnx"]) == 2


@pytest.mark.parametrize(
    "options",
    [[], ["--judge", "onnxruntime"], ["--fp16"], ["--dim", "N=2"], ["--outputs", "e"], ["--drop-unused-inputs"]],
    ids=" ".join,
)
def test_optimize_verifies_what_was_asked_for(options, folder, capsys):
    assert main(["optimize", "a.onnx", "out.onnx", "--verify", *options]) == 0
    assert "Same: " in capsys.readouterr().out
    assert (folder / "out.onnx").exists()


@pytest.mark.parametrize("options", [[], ["--dim", "N=2"]], ids=" ".join)
def test_optimize_names_the_guilty_rule_and_writes_nothing(options, folder, capsys):
    (folder / "wrong.py").write_text(WRONG_RULE)
    assert main(["optimize", "a.onnx", "out.onnx", "--verify", "--plugin", "wrong.py", *options]) == 1
    assert "Caused by: the rule small_angles at Sin node for 'e'" in capsys.readouterr().err
    assert not (folder / "out.onnx").exists()


def test_optimize_names_a_guilty_pass(folder, capsys):
    (folder / "wrong.py").write_text(
        "import graphopt\n"
        "@graphopt.graph_pass\n"
        "def halve(model):\n"
        "    weight = model.graph.initializers[0]\n"
        "    model.graph.set_initializer(weight, graphopt.Tensor(weight.array / 2))\n"
    )
    assert main(["optimize", "a.onnx", "out.onnx", "--verify", "--plugin", "wrong.py", "-q"]) == 1
    assert "Caused by: the pass halve" in capsys.readouterr().err


def test_verifying_imports_neither_hypothesis_nor_onnx(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", graphopt.__path__[0] + "/..")
    code = (
        "import sys, graphopt.cli; status = graphopt.cli.main(['verify', 'a.onnx', 'b.onnx', '-q']);"
        "print(status, [name for name in ('hypothesis', 'onnx', 'llvmlite') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "1 []\n"


DAMAGES = {
    "a dangling input": lambda graph: graph.node[1].input.__setitem__(0, "lost"),
    "a cycle": lambda graph: graph.node[1].input.__setitem__(0, "c"),
    "a missing operand": lambda graph: graph.node[3].input.pop(),
    "a stray attribute": lambda graph: graph.node[4].attribute.add(name="alpha", type=1, f=1.0),
    "no such operator": lambda graph: setattr(graph.node[4], "op_type", "Sine"),
    "a short tensor": lambda graph: setattr(graph.initializer[0], "raw_data", b"1234"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_an_invalid_result_is_different(damage, folder, capsys):
    DAMAGES[damage]((proto := graphopt.load("a.onnx").to_proto()).graph)
    (folder / "invalid.onnx").write_bytes(proto.SerializeToString())
    assert main(["verify", "a.onnx", "invalid.onnx"]) == 1
    assert "Different: the second model is invalid" in capsys.readouterr().out
    with pytest.raises(NotEquivalent, match="invalid"):
        assert_equivalent("a.onnx", proto)


def test_a_file_that_is_no_whole_model_is_bad_input(folder):
    (folder / "cut.onnx").write_bytes((folder / "a.onnx").read_bytes()[:100])
    graphopt.save(build(CHAIN, w=np.ones((4, 400), np.float32)), "lacking.onnx", external_data=True)
    (folder / "lacking.onnx.data").unlink()
    assert [main(["verify", "a.onnx", name]) for name in ("cut.onnx", "lacking.onnx")] == [2, 2]
