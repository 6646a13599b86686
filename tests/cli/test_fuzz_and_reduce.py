import contextlib
import shlex
import sys
import time

import numpy as np
import psutil
import pytest

import graphopt
from graphopt.cli import main
from graphopt.testing.transforms.tools import CommandTool, IsolatedFunctionTool, ToolFailure
from tests.support import build

TOOLS = """
import os, time

def fragile(proto):
    ops = {node.op_type for node in proto.graph.node}
    if "Sin" in ops:
        os._exit(9)
    proto.doc_string = "seen"
    return proto

def slow(proto):
    time.sleep(600 * any(node.op_type == "Sin" for node in proto.graph.node))
    return proto

def cosine_after_products(proto):
    products = {node.output[0] for node in proto.graph.node if node.op_type == "MatMul"}
    for node in proto.graph.node:
        if node.op_type == "Sin" and node.input[0] in products:
            node.op_type = "Cos"
    return proto
"""
GREP = """
import sys
data = open(sys.argv[1], "rb").read()
if b"Sin" in data and b"Erf" in data:
    sys.exit(f"no layout for {len(data)} bytes")
if b"Erf" in data:
    sys.exit("unsupported operator")
"""
PYTHON = f"{shlex.quote(sys.executable)} -S"
LAYERS = " ".join(f"m{i} = MatMul(v{i}, w)  v{i + 1} = {'Sin' if i == 13 else 'Tanh'}(m{i})" for i in range(20))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "grep.py").write_text(GREP)
    weight = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    graphopt.save(build(f"(float[N,4] v0) => (float[N,4] y) {{ {LAYERS} y = Erf(v20) }}", w=weight), "deep.onnx")
    return tmp_path


def operators(path):
    return [node.op for node in graphopt.load(path).graph.walk()]


def test_fuzzing_goes_on_after_a_crash(folder, capsys):
    graphopt.save(build("(float x) => (float y) { a = Neg(x)  y = Sin(a) }"), "example.onnx")
    which = ["--example", "example.onnx", "--operators", "Neg", "--cases", "2", "--jobs", "1"]
    assert main(["fuzz", "--function", "tools.py:fragile", "--save", "found", *which]) == 1
    assert "1 finding in 3 models. 2 were changed" in capsys.readouterr().out
    assert operators("found/1.onnx") == ["Sin"]
    assert (folder / "found/1.txt").read_text().startswith("It crashes, on Sin: status 9")


def test_jobs_share_their_findings(capsys):
    which = ["--operators", "Erf", "--families", "random", "--cases", "4", "--jobs", "2"]
    assert main(["fuzz", "--command", f"{PYTHON} grep.py {{in}}", *which]) == 1
    shown = capsys.readouterr().out
    assert "1. It fails, on Erf: exit status 1: unsupported operator" in shown and "1 finding in 4 models" in shown


def test_a_command_that_hangs_is_ended_with_its_children(folder):
    (folder / "hang.py").write_text(
        "import subprocess, sys\n"
        "child = subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(600)'])\n"
        "open('pid', 'w').write(str(child.pid)); child.wait()\n"
    )
    with pytest.raises(ToolFailure) as failure:
        CommandTool(f"{PYTHON} hang.py {{in}}", 2)(graphopt.load("deep.onnx"))
    assert failure.value.fault == "hangs"
    with contextlib.suppress(psutil.NoSuchProcess):
        child, deadline = psutil.Process(int((folder / "pid").read_text())), time.monotonic() + 30
        while child.status() != psutil.STATUS_ZOMBIE:  # a killed process ends when it is next scheduled
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_function_that_hangs_is_started_again():
    tool = IsolatedFunctionTool("tools.py:slow", 1)
    with pytest.raises(ToolFailure) as failure:
        tool(graphopt.load("deep.onnx"))
    assert failure.value.fault == "hangs"
    assert len(tool(build("(float[2] x) => (float[2] y) { y = Neg(x) }")).graph) == 1


@pytest.mark.parametrize(("match", "expected"), [([], ["Sin", "Erf"]), (["--match", "layout|unsupp"], ["Erf"])])
def test_reducing_keeps_to_the_same_failure(match, expected):
    assert main(["reduce", "deep.onnx", "small.onnx", "--command", f"{PYTHON} grep.py {{in}}", *match]) == 0
    assert operators("small.onnx") == expected


def test_reducing_a_wrong_result_writes_the_feeds_too(capsys):
    assert main(["reduce", "deep.onnx", "small.onnx", "--function", "tools.py:cosine_after_products"]) == 0
    assert "The tool changes the results, on MatMul, Sin" in capsys.readouterr().out
    assert main(["run", "small.onnx", "--feeds", "small.feeds.npz"]) == 0


def test_reducing_reaches_into_branches_and_past_unknown_operators():
    text = """<ir_version: 10, opset_import: ["" : 21, "my" : 1]> g (float[2] x, bool c) => (float[2] y) <float[2] u> {
        u = my.Own(x)  n = Neg(u)
        y = If(c) <then_branch = a () => (float[2] t) { t = Abs(n) },
                   else_branch = b () => (float[2] e) { s = Sin(n)  r = Relu(s)  e = Erf(r) }>
    }"""
    graphopt.save(graphopt.load(text.encode()), "odd.onnx")
    assert main(["reduce", "odd.onnx", "small.onnx", "--command", f"{PYTHON} grep.py {{in}}"]) == 0
    assert operators("small.onnx") == ["Sin", "Erf"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fuzz", "--command", "no-such-tool {in}"], "no program"),
        (["fuzz", "--command", PYTHON], "where the model goes"),
        (["fuzz", "--command", f"{PYTHON} missing.py {{in}}"], "even on a single Relu"),
        (["fuzz", "--function", "tools.py:fragile", "--types", "flaot"], "flaot"),
        (["reduce", "deep.onnx", "small.onnx", "--command", f"{PYTHON} -c pass {{in}}"], "does not fail"),
        (["reduce", "deep.onnx", "small.onnx", "--command", f"{PYTHON} missing.py {{in}}"], "in the same way"),
        (["reduce", "deep.onnx", "deep.onnx", "--command", f"{PYTHON} grep.py {{in}}"], "cannot write"),
    ],
)
def test_bad_usage(arguments, cause, folder, capsys):
    assert main(arguments) == 2
    assert cause in capsys.readouterr().err and not (folder / "small.onnx").exists()
