"""`--verify` in the target's runtime. The runtime here is ours, with a fault of the test's choice."""

import importlib.util

import pytest

import graphopt
from graphopt.cli import main
from graphopt.targets import find_target
from graphopt.targets.isolation import Isolated
from graphopt.testing import Verdict, verify
from tests.support import build

MODEL = "(float[N,4] x) => (float[N,4] y) <float h = {0.5}> { i = Identity (x) m = Mul (i, h) y = Max (i, m) }"
RUNTIME = """
import os
import graphopt
from graphopt.testing.judges import Judge

def load(path):
    model = graphopt.load(path)
    has = lambda op: any(node.op == op for node in model.graph)
    print("noise on the standard output")
    run = Judge(model).run
    {fault}
    return run
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphopt.save(build(MODEL), "in.onnx")
    return tmp_path


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("if has('LeakyRelu'): os._exit(9)", 1, ["In chip", "crashes with status 9", "rule fuse_leaky_relu"]),
        ("if has('Max'): raise ValueError('no Max')", 0, ["also in chip, where the original does not run"]),
        ("raise ValueError('no licence')", 3, ["neither model works in chip", "no licence"]),
    ],
)
def test_a_runtime_in_a_process_of_its_own(folder, capsys, fault, status, words):
    (folder / "runtime.py").write_text(RUNTIME.format(fault=fault))
    (folder / "chip.toml").write_text('runner = "runtime.py:load"')
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "chip.toml", "--verify"]) == status
    printed = "".join(capsys.readouterr()).lower()
    assert all(word.lower() in printed for word in words), printed
    assert (folder / "out.onnx").exists() == (status != 1)


@pytest.mark.parametrize(
    ("op", "status", "words"), [("LeakyRelu", 1, "rule fuse_leaky_relu"), ("Max", 0, "original gives other results")]
)
def test_wrong_values_are_bisected_unless_they_are_the_originals(folder, capsys, op, status, words):
    runtime = RUNTIME.format(fault=f"if has('{op}'): return lambda feeds: [-run(feeds)[0]]")
    target = "TARGET = graphopt.targets.find_target('portable').extend('chip', runner=load)"
    (folder / "chip.py").write_text(runtime + target)
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "chip.py", "--verify"]) == status
    assert words in "".join(capsys.readouterr())


def test_a_runtime_that_is_not_installed_is_said_to_be(folder, capsys):
    (folder / "chip.toml").write_text('runner = "no_such_runtime:load"')
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "chip.toml", "--verify"]) == 0
    assert "chip is not installed, so nothing was run there" in capsys.readouterr().out


def test_a_function_can_be_the_judge():
    def by_size(path):
        size = len(graphopt.load(path).graph)
        return lambda feeds: [feeds["x"] * size]

    assert verify("in.onnx", "in.onnx", judge=by_size).verdict is Verdict.SAME
    assert verify("in.onnx", graphopt.optimize("in.onnx"), judge=by_size).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "opencv", "tract", "mnn"])
def test_the_built_in_runners(name, capsys):
    runner = find_target(name).runner
    assert isinstance(runner, Isolated)
    if not importlib.util.find_spec(runner.package):
        pytest.skip(f"{runner.package} is not installed")
    assert main(["optimize", "in.onnx", "out.onnx", "--target", name, "--verify"]) == 0
    assert f"also in {name}." in capsys.readouterr().out
