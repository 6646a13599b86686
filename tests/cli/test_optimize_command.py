import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import graphopt
from graphopt.cli import main, terminal
from tests.support import ops, parse

ROOT = Path(__file__).parents[2]


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in.onnx"
    onnx.save(parse("(float[N] x) => (float[N] y) <float k = {1}> { a = Identity(x) b = Mul(a, k) y = Neg(b) }"), path)
    return path


def test_it_prints_operators_nodes_and_size(source, capsys):
    assert main(["optimize", str(source), str(source)]) == 0
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert (rows["Identity"], rows["Nodes"][:2]) == (["1", "0", "-1"], ["3", "1"])
    assert rows["Size"][2] == str(source.stat().st_size)
    assert ops(graphopt.load(source)) == ["Neg"]


@pytest.mark.parametrize(
    ("flags", "left"),
    [(["--passes", "remove_identity"], ["Mul", "Neg"]), (["--skip", "remove_identity,densify"], ["Identity", "Neg"])],
)
def test_passes_can_be_chosen_and_skipped(source, flags, left):
    assert main(["optimize", str(source), str(source), "-q", *flags]) == 0
    assert ops(graphopt.load(source)) == left


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.onnx", "out.onnx"], "missing.onnx"),
        (["in.onnx", "out.onnx", "--skip", "remove_identiy"], "did you mean 'remove_identity'"),
        (["in.onnx", "nowhere/out.onnx"], "nowhere"),
        (["in.onnx", "out.onnx", "--densify", "--sparsify"], "choose one"),
        (["in.onnx", "out.onnx", "--dim", f"N={2**63}"], "needs a size from 0"),
        (["in.onnx", "out.onnx", "--dynamic-axis", "x:0=3"], "needs a name"),
        (["in.onnx", "out.onnx", "--plugin", "absent"], "unknown plugin or pass 'absent'"),
        (["in.onnx", "out.onnx", "--dim", "N=1", "--set", "set_input_shapes.sizes=1"], "takes Mapping[str, int]"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(source, arguments, cause, capsys, monkeypatch):
    monkeypatch.chdir(source.parent)
    assert main(["optimize", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert list(source.parent.iterdir()) == [source]


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["optimize", "only_one"])
    assert (stop.value.code, len(capsys.readouterr().err.splitlines())) == (2, 1)


def test_text_from_a_model_stays_text(source, capsys):
    proto = onnx.load(source)
    proto.graph.node[2].op_type = "[bold]\x1b[2J"
    onnx.save(proto, source)
    assert main(["optimize", str(source), str(source)]) == 0
    printed = capsys.readouterr().out
    assert "[bold]\\x1b[2J" in printed and "\x1b" not in printed


def test_passes_lists_and_shows(capsys):
    assert main(["passes"]) == 0
    assert "merge_transposes" in capsys.readouterr().out
    assert main(["passes", "densify"]) == 0
    assert "size budget" in capsys.readouterr().out


def modules_after(program):
    script = f"import sys\ntry:\n    {program}\nexcept SystemExit:\n    pass\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT)
    return set(done.stdout.splitlines()[-1].split())


def test_help_waits_for_no_heavy_import():
    assert not modules_after("from graphopt.cli import main; main(['--help'])") & {"numpy", "networkx", "onnx", "rich"}


def test_optimizing_loads_neither_onnx_nor_the_optional_parts(source):
    arguments = ["graphopt", "optimize", str(source), str(source)]
    loaded = modules_after(f"from graphopt.cli import script; sys.argv = {arguments!r}; script()")
    assert not loaded & {"onnx", "ml_dtypes", "llvmlite", "cupy", "hypothesis", "onnx_graphsurgeon", "onnxruntime"}
    optional = "optimizer.jobs", "passes.catalog", "passes.opset", "runtime.executor", "runtime.kernels.strings"
    assert not loaded & {"rich", "networkx.algorithms", *(f"graphopt.{name}" for name in optional)}


@pytest.mark.parametrize("rows", [[], [("Relu", 10, "")], [("a", 1, "+1"), ("a long name", 12345678, "-2")]])
@pytest.mark.parametrize("totals", [[], [("Nodes", 1, "0%")]])
def test_a_piped_table_looks_the_same_without_rich(rows, totals, capsys, monkeypatch):
    terminal.print_table(["Operator", "Count", "Change"], rows, totals=totals)
    plain = capsys.readouterr().out
    monkeypatch.setattr(terminal, "_print_plain", lambda *_: False)
    terminal.print_table(["Operator", "Count", "Change"], rows, totals=totals)
    assert capsys.readouterr().out == plain


def test_headlines_leave_out_constant_nodes_and_json_counts_them(tmp_path, capsys):
    text = "(float[N] x) => (float[N] y) { k = Constant<value_float=2.0>()  a = Identity(x)  y = Mul(a, k) }"
    path, page, document = (tmp_path / name for name in ("m.onnx", "r.html", "r.json"))
    onnx.save(parse(text), path)
    assert main(["optimize", str(path), str(path), "--report", str(page), "--report", str(document)]) == 0
    assert re.search(r"Nodes +2 +1 +-50", capsys.readouterr().out)
    assert ">from 2<" in page.read_text() and json.loads(document.read_text())["before"]["nodes"] == 3
