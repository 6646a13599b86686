import enum
import importlib.metadata
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

import graphopt
from graphopt.cli import main
from graphopt.errors import UsageError
from graphopt.manager.pass_options import configured
from graphopt.optimizer.planning import manager_for
from graphopt.rewrite import P, require, rule
from tests.support import build, ops

EXAMPLE = Path(__file__).parents[2] / "examples" / "graphopt-example-plugin"
SOURCE = EXAMPLE / "src" / "graphopt_example.py"
MODEL = "(float[N] x) => (float[N] y) { a = Neg(x)  b = Max(x, a)  y = Abs(b) }"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the example installed, beside a plugin that fails to import."""
    folder = tmp_path_factory.mktemp("plugins")
    package, site = shutil.copytree(EXAMPLE, folder / "package"), folder / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, package], check=True)
    (info := site / "broken-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[graphopt.passes]\nbroken = broken_plugin\n")
    (site / "broken_plugin.py").write_text("import not_there")
    return site


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphopt.save(build(MODEL), "in.onnx")
    return tmp_path


def optimized(*options):
    assert main(["optimize", "in.onnx", "out.onnx", "-q", *options]) == 0
    return graphopt.load("out.onnx")


def test_an_installed_plugin_runs_only_when_asked_for(installed, monkeypatch):
    assert ops(optimized("--plugin", "example")) == ["Abs"]  # a built-in rule took the second one
    monkeypatch.setattr(importlib.metadata, "entry_points", None)
    assert ops(optimized()) == ["Neg", "Max", "Abs"]


def test_a_broken_plugin_is_reported_and_harms_nothing_else(installed, folder, capsys):
    assert main(["passes"]) == 0
    listing = capsys.readouterr()
    assert "Plugin example (graphopt-example-plugin 0.1.0)" in listing.out
    assert "max_to_abs" in listing.out
    assert "'broken' of broken 1.0 fails to import: ModuleNotFoundError" in listing.err
    assert main(["optimize", "in.onnx", "out.onnx", "--plugin", "broken"]) == 2
    assert not (folder / "out.onnx").exists()
    assert ops(optimized("--passes", "max_to_abs")) == ["Abs", "Abs"]


def test_the_examples_own_tests_pass(installed):
    tests = {}
    exec((EXAMPLE / "tests" / "test_example.py").read_text(), tests)
    assert [test() for name, test in tests.items() if name.startswith("test_")] == [None, None, None]


def test_a_file_with_options(capsys):
    result = optimized("--plugin", str(SOURCE), "--set", "name_nodes.separator=/", "--after", "name_nodes=simplify")
    assert [node.name for node in result.graph] == ["Abs/1"]
    assert ops(optimized("--plugin", str(SOURCE), "--passes", "name_nodes")) == ["Neg", "Max", "Abs"]
    assert ops(optimized("--plugin", str(SOURCE), "--skip", "max_to_abs")) == ["Neg", "Max", "Abs"]
    assert main(["passes", "name_nodes", "--plugin", str(SOURCE)]) == 0
    assert "separator" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("\n1 / 0", [], "fails to import at line 2: ZeroDivisionError"),
        ("raise SystemExit(0)", [], "fails to import"),
        ("def (", [], "SyntaxError"),
        ("x = 1", [], "defines no pass or rule"),
        ("PASSES = [1]", [], "not a pass"),
        ("def fold_constants(model): pass\nPASSES = [fold_constants]", [], "which is the name of a built-in one"),
        ("def f(model): pass\nPASSES = [f]", ["--before", "f=simplfy"], "did you mean 'simplify'"),
        ("def f(model, *, n: int = 1): pass\nPASSES = [f]", ["--set", "f.n=two"], "f.n takes int, not 'two'"),
        ("def f(model, *, n: int = 1): pass\nPASSES = [f]", ["--set", "f.m=2"], "unknown option of f 'm'"),
        ("def f(model): pass\nPASSES = [f]", ["--set", "g.n=2"], "unknown pass in this run 'g'"),
    ],
)
def test_mistakes_get_one_line(code, options, message, folder, capsys):
    (folder / "plugin.py").write_text(code)
    assert main(["optimize", "in.onnx", "out.onnx", "--plugin", "plugin.py", *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (folder / "out.onnx").exists()


x = P.var()


@rule(P.Abs(x))
def drop_abs(m, op, *, enabled: bool = False):
    require(enabled, "it is off")
    return m[x]


def mark(model):
    pass


@pytest.mark.parametrize(
    ("item", "placement", "neighbours"),
    [
        (mark, {}, ("mark", "simplify")),
        (mark, {"after": {"mark": "inline_functions"}}, ("inline_functions", "mark")),
        (mark, {"before": {"mark": "fold_constants"}}, ("mark", "rewrite")),
        (drop_abs, {"before": {"drop_abs": "fold_constants"}}, ("drop_abs", "fold_constants")),
    ],
)
def test_placement(item, placement, neighbours):
    names = [part.name for part in manager_for({"plugins": [item], **placement}).pipeline.walk()]
    assert names.index(neighbours[0]) + 1 == names.index(neighbours[1])
    assert names.count("mark") + names.count("drop_abs") == 1
    assert not {"mark", "drop_abs"} & {part.name for part in manager_for({}).pipeline.walk()}


def test_a_rule_takes_options():
    assert "Abs" in ops(graphopt.optimize("in.onnx", plugins=[drop_abs]))
    options = {"drop_abs": {"enabled": True}}
    assert "Abs" not in ops(graphopt.optimize("in.onnx", plugins=[drop_abs], pass_options=options))


class Mode(enum.Enum):
    FAST = 1


@dataclass
class Tunable(graphopt.Pass):
    count: "int | None" = 1
    ratio: float = 0.5
    flag: bool = False
    sizes: tuple[int, ...] = ()
    side: Literal["left", "right"] = "left"
    mode: Mode | None = None

    def run(self, model, context):
        pass


def test_options_have_types():
    text = {"count": "none", "ratio": "2", "flag": "yes", "sizes": "1, 2", "side": "right", "mode": "fast"}
    assert configured(Tunable(), text) == Tunable(None, 2.0, True, (1, 2), "right", Mode.FAST)
    assert configured(Tunable(), {"count": 3, "ratio": 1, "sizes": [4]}) == Tunable(3, 1.0, sizes=(4,))
    for wrong in ({"count": 1.5}, {"count": True}, {"flag": "maybe"}, {"side": "up"}, {"sizes": "a"}, {"ratio": None}):
        with pytest.raises(UsageError, match="takes"):
            configured(Tunable(), wrong)
