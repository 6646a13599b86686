import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphoptWarning
from graphopt.runtime.cpu import scheduler
from graphopt.runtime.cpu.codegen import Builder, Target, cache, compiler, footprint, llvm
from graphopt.runtime.cpu.ops import depthwise, integer, panels, tiles
from graphopt.runtime.cpu.runner import Runner
from tests.runtime.cpu.support import Fixed, Net, check_node

ONES = np.ones((2, 2), np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_cache", lambda: cache.ObjectCache(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def build(monkeypatch):
    """Gets a kernel, and tells which stages that took."""
    stages, compile_module = [], llvm.compile_module
    monkeypatch.setattr(llvm, "compile_module", lambda *given: stages.append("compile") or compile_module(*given))

    def run(description="seven"):
        stages.clear()
        assert compiler.address_of(description, __file__, lambda k: stages.append("write") or k.exit(7))
        return stages

    return run


def test_a_warm_start_writes_nothing(folder, build):
    assert build() == ["write", "compile"]
    assert build() == []
    assert build("the same code under another name") == ["write"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_file_is_replaced(folder, build, damage):
    build()
    for file in folder.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert build() == ["write", "compile"]
    assert build() == []


def test_another_version_does_not_take_the_file(folder, build, monkeypatch):
    build()
    monkeypatch.setattr(llvm, "version", lambda: "other")
    assert build() == ["write", "compile"]


def test_a_folder_that_cannot_be_made_costs_only_time(folder, build):
    folder.write_text("in the way")
    assert build() == build() == ["write", "compile"]


@pytest.mark.skipif(sys.platform == "win32", reason="no permission bits")
def test_a_folder_that_others_can_write_is_not_trusted(folder, build):
    build()
    folder.chmod(0o777)
    assert build() == ["write", "compile"]


@pytest.mark.skipif(sys.platform == "win32", reason="no permission bits")
def test_a_file_that_others_can_write_is_not_trusted(folder, build):
    build()
    for file in folder.iterdir():
        file.chmod(0o666)
    assert build() == ["write", "compile"]
    assert build() == []


def test_a_relative_folder_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    objects = cache.ObjectCache(Path("kernels"))
    objects.put("key", b"code")
    monkeypatch.chdir(tmp_path / "kernels")
    assert objects.get("key") == b"code"


def test_pages_that_the_loader_wrote_are_never_released():
    parts = "1000-2000 r--p", "2000-4000 r-xp", "4000-7000 r--p", "7000-8000 r--p", "8000-9000 ---p", "9000-a000 rw-p"
    maps = "".join(f"{part} 0 fe:00 1 /a b/libllvmlite.so\n" for part in (*parts, "a000-b000 r--p"))
    assert footprint.unmodified_ranges(maps.encode()) == [(0x1000, 0x1000), (0x2000, 0x2000), (0x4000, 0x3000)]


def test_the_folder_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILES", 6)
    for index in range(30):
        cache.ObjectCache(folder).put(str(index), b"code")
    assert 3 <= len(list(folder.iterdir())) <= 6


def session(**config):
    net, options = Net(), graphopt.SessionOptions()
    options.config.update(config)
    made = graphopt.InferenceSession(net.model(net.MatMul(ONES, ONES)), options)
    assert (made.run(None, net.feeds)[0] == 2).all()
    return isinstance(made._executor.plan().runner, Runner)


def test_the_switches(monkeypatch):
    monkeypatch.delenv("GRAPHOPT_JIT", raising=False)
    assert session() and not session(**{"graphopt.jit": "0"})
    monkeypatch.setenv("GRAPHOPT_JIT", "0")
    assert not session() and session(**{"graphopt.jit": "1"})


def test_without_llvm_the_numpy_kernels_run(monkeypatch):
    def missing():
        raise OSError("no such library")

    monkeypatch.setattr(llvm, "host", missing)
    with pytest.warns(GraphoptWarning, match="no such library"):
        assert not session(**{"graphopt.jit": "1"})


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", ("avx", "avx2", "avx512bw")), ["%zmm", "vpmaddwd"]),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", ("neon",)), ["fmla", "smull"]),
    ],
)
def test_kernels_compile_for_other_processors(target, instructions):
    check_node("MatMul", ONES, ONES)
    check_node("MatMulInteger", ONES.astype(np.uint8), Fixed(ONES.astype(np.int8)))
    check_node("DynamicQuantizeLinear", ONES, outputs=3)
    check_node("MaxPool", ONES[None], kernel_shape=[2])
    listing = ""
    for kernel in scheduler.replay, tiles.multiply_blocks, panels._pack, depthwise._slide, integer._quantize:
        by_types = {repr(variant[0][1]): variant for variant in kernel.variants if kernel is tiles.multiply_blocks}
        for variant in list(by_types.values()) or kernel.variants[:1]:
            kernel.write(k := Builder(target), variant)
            listing += llvm.compile_module(k.module("kernel"), target, assembly=True).decode()
    assert all(instruction in listing for instruction in instructions)


@pytest.mark.skipif(llvm.host().lanes == 4, reason="the host's own width is tested already")
def test_the_narrowest_vectors_give_the_same_results():
    """The geometry of NEON, on the host's instructions."""
    script = (
        "import sys, pytest; from graphopt.runtime.cpu.codegen import Target; Target.lanes = 4;"
        "sys.exit(pytest.main(['-q', '-p', 'no:cacheprovider', '-k', 'many_blocks or deep or saturate', sys.argv[1]]))"
    )
    environment = os.environ | {"GRAPHOPT_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", script, os.path.dirname(__file__)], check=True, env=environment)
