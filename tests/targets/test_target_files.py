import pytest

import graphopt
from graphopt import DType
from graphopt.errors import UsageError
from graphopt.targets import find_target
from tests.support import build

CHIP = """# Für den Chip
extends = "standard"
without_operators = ["Erf", "com.acme::Rope"]
types = ["float32", "INT32"]
max-rank = 4

[constant_inputs]
Reshape = ["shape"]

[attributes]
Pad = { mode = ["constant", "edge"] }
"""
PYTHON = "import graphopt\nTARGET = graphopt.targets.find_target('portable').extend('acme', max_rank=3)\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_works_as_people_save_it(tmp_path, encoding, newline):
    (path := tmp_path / "chip.toml").write_bytes(CHIP.replace("\n", newline).encode(encoding))
    target = find_target(path)
    assert (target.name, target.max_rank, target.types) == ("chip", 4, {DType.FLOAT, DType.INT32})
    assert target.without_operators == {"Erf", "com.acme::Rope"} and "flatten_rows" in target.skip


def test_inputs_and_attributes_are_limited(tmp_path):
    (path := tmp_path / "chip.toml").write_text(CHIP, "utf-8")
    text = """(float[4] x, int64[1] s) => (float[6] y) <int64[2] p = {1,1}> {
        r = Reshape (x, s) y = Pad <mode = "reflect"> (r, p) }"""
    assert [find_target(path).why_illegal(node) for node in graphopt.infer_shapes(build(text)).graph] == [
        ["Reshape with a computed 'shape' is not supported"],
        ["Pad with mode='reflect' is not supported"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_rnak = 4", "did you mean 'max_rank'"),
        ('operators = ["LayerNorm"]', "did you mean 'LayerNormalization'"),
        ('operators = ["relu"]', "did you mean 'Relu'"),
        ('operators = ["com.microsoft.Gelu"]', "did you mean 'com.microsoft::Gelu'"),
        ('types = ["flaot16"]', "did you mean 'float16'"),
        ('skip = ["fuse_gleu"]', "did you mean 'fuse_gelu'"),
        ('extends = "opnvino"', "did you mean 'openvino'"),
        ('extends = "chip.toml"', "extends itself"),
        ('max_opset = "13"', "max_opset takes a whole number"),
        ("max_opset = 3", "max_opset must be from 7"),
        ("[target]\nmax_rank = 4", r"take out the line \[target\]"),
        ('[constant_inputs]\nReshape = ["shpe"]', "did you mean 'shape'"),
        ("[constant_inputs]\nmax_rank = 4", "must stand above"),
        ('[attributes]\nPad = { mod = "edge" }', "did you mean 'mode'"),
        ("max_rank: 4", "line 1"),
        ("", "sets nothing"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (path := tmp_path / "chip.toml").write_text(text)
    with pytest.raises(UsageError, match=f"chip.toml.*{cause}"):
        find_target(str(path))


def test_a_file_extends_one_beside_it(tmp_path):
    (tmp_path / "base.py").write_text(PYTHON)
    (tmp_path / "chip.toml").write_text('extends = "base.py"\nmax_opset = 13')
    target = find_target(tmp_path / "chip.toml")
    assert (target.max_rank, target.max_opset) == (3, 13)


def test_an_installed_target_is_found_by_name(tmp_path, monkeypatch):
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[graphopt.targets]\nacme = acme_target:TARGET\n")
    (tmp_path / "acme_target.py").write_text(PYTHON)
    monkeypatch.syspath_prepend(tmp_path)
    assert find_target("acme").max_rank == 3
    with pytest.raises(UsageError, match="did you mean 'acme'"):
        find_target("acm")
