"""All that version 0.1.0 promised still holds. `released_surface.json` is a record of that version: never edit it."""

import ast
import inspect
import json
import pkgutil
from pathlib import Path

import graphopt
from graphopt.cli.main import main
from graphopt.manager.catalog import builtin_passes
from tests.test_public_surface import surface

RELEASED = json.loads(Path(__file__).with_name("released_surface.json").read_text())

MODEL = b"""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { a = Identity(x) y = MatMul(a, w) }"""

KEYED_BY_DATA = ("operators", "opsets", "metadata", "hits", "counts", "input_types", "assumed", "_by_operator")


def test_every_name_flag_and_option_is_still_listed():
    today = {line.partition("(")[0] for line in surface()}
    assert [line for line in RELEASED["surface"] if line.partition("(")[0] not in today] == []


def test_every_call_still_binds_its_arguments_as_it_did():
    for line in (line for line in RELEASED["surface"] if "(" in line):
        name, _, arguments = line.partition("(")
        old = ast.parse(f"def f({arguments}: ...").body[0].args
        item = pkgutil.resolve_name(name)
        parameters = inspect.signature(item.__init__ if inspect.isclass(item) else item).parameters
        signature = inspect.Signature([parameter for name, parameter in parameters.items() if name != "self"])
        positional = [each.arg for each in (*old.posonlyargs, *old.args)]
        keywords = {each.arg: None for each in old.kwonlyargs}
        assert list(signature.parameters)[: len(positional)] == positional, line
        signature.bind(*positional, **keywords)  # so whatever is new is optional
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        assert not old.vararg or inspect.Parameter.VAR_POSITIONAL in kinds, line
        assert not old.kwarg or inspect.Parameter.VAR_KEYWORD in kinds, line


def test_every_pass_and_rule_keeps_its_name():
    assert [name for name in RELEASED["passes"] if name not in builtin_passes()] == []


def test_the_json_documents_keep_their_version_and_keys(tmp_path, capsys):
    for document in documents(tmp_path, lambda: capsys.readouterr().out):
        assert document["format_version"] == 1
        assert set(RELEASED["json"][document["format"]]) - set(key_paths(document)) == set()


def documents(folder, printed):
    source, result, report = (str(folder / name) for name in ("in.onnx", "out.onnx", "report.json"))
    graphopt.save(graphopt.load(MODEL), source)
    main(["optimize", source, result, "--verify", "--report", report])
    printed()
    yield json.loads(Path(report).read_text())
    main(["inspect", source, "--json", "--providers", "CPUExecutionProvider"])
    yield json.loads(printed())
    main(["diff", source, result, "--json"])
    yield json.loads(printed())


def key_paths(item, path=""):
    if isinstance(item, list):
        for element in item:
            yield from key_paths(element, path)
    elif isinstance(item, dict) and not path.endswith(KEYED_BY_DATA):
        for key, content in item.items():
            yield f"{path}/{key}"
            yield from key_paths(content, f"{path}/{key}")
