"""The wheel, as a user gets it: outside the checkout, and without the links that a checkout has."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

from tests.support import parse

ROOT = Path(__file__).parents[1]
PACKAGES = {"graphopt": "graphopt", "passes": "graphopt/passes", "runtime": "graphopt/runtime"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source, dist = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("dist")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(dist)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    return next(dist.glob("*.whl"))


def test_the_wheel_is_pure_and_holds_every_file_under_one_name(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    wanted = {
        f"{target}/{file.relative_to(ROOT / folder).as_posix()}"
        for folder, target in PACKAGES.items()
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert shipped == wanted


def test_the_metadata_names_the_licence_of_ggml(wheel):
    archive = zipfile.ZipFile(wheel)
    (metadata,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
    files = re.findall(r"^License-File: (\S+)", archive.read(metadata).decode(), re.MULTILINE)
    assert any(b"The ggml authors" in archive.read(metadata.replace("METADATA", f"licenses/{name}")) for name in files)


def test_the_installed_command_optimizes(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    onnx.save(parse("(float x) => (float y) { a = Identity(x) y = Neg(a) }"), tmp_path / "in.onnx")
    subprocess.run([sys.executable, "-m", "graphopt", "optimize", "in.onnx", "out.onnx"], cwd=tmp_path, check=True)
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Neg"]
