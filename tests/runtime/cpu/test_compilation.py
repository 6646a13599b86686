import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphoptWarning
from graphopt.runtime.cpu import scheduler
from graphopt.runtime.cpu.codegen import Builder, CPUTarget, cache, compiler, footprint, llvm
from graphopt.runtime.cpu.ops import depthwise, panels, tiles
from graphopt.runtime.cpu.ops.integer import dynamic
from graphopt.runtime.cpu.runner import Runner
from tests.runtime.cpu.support import Net, check_node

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


@pytest.mark.skipif(sys.platform != "linux", reason="arranges Linux's address space")
def test_a_large_model_cannot_come_between_code_and_its_constants():
    """One page is left free above 3 GiB that are taken. A kernel's code would go there, and its constants below."""
    script = """
        import ctypes, mmap, numpy as np
        from graphopt.runtime.cpu.codegen import F32, Builder, llvm

        k = Builder(llvm.host())
        numbers = k.arguments.as_type(F32)
        numbers.store(numbers.load(4) * k.vector([2, 3, 5, 7], F32))
        first, second = (llvm.compile_module(k.module(name), llvm.host()) for name in ("first", "second"))
        llvm.link(first, "first")

        def reserve(size):
            return mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)

        def address(mapping):
            return np.frombuffer(mapping, np.uint8).ctypes.data

        model, pages = reserve(3 << 30), [reserve(mmap.PAGESIZE)]
        while address(pages[-1]) > address(model) and len(pages) < 20_000:
            pages.append(reserve(mmap.PAGESIZE))
        pages[0].close()
        x = np.ones(4, np.float32)
        ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(llvm.link(second, "second"))(x.ctypes.data)
        assert x.tolist() == [2, 3, 5, 7]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_a_kernel_may_call_the_c_library():
    k = Builder(llvm.host())
    for index in k.range(1, k.arguments[0]):
        k.arguments[index] = 0
    code = llvm.compile_module(k.module("clear"), llvm.host())
    words = np.array([4, 1, 2, 3, 4])
    ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(llvm.link(code, "clear"))(words.ctypes.data)
    assert b"memset" in code or b"bzero" in code
    assert words.tolist() == [4, 0, 0, 0, 4]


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
        (CPUTarget("x86_64-unknown-linux-gnu", "skylake-avx512", ("avx", "avx2", "avx512bw")), ["%zmm"]),
        (CPUTarget("aarch64-unknown-linux-gnu", "neoverse-n1", ("neon",)), ["fmla"]),
    ],
)
def test_kernels_compile_for_other_processors(target, instructions):
    check_node("MatMul", ONES, ONES)
    check_node("DynamicQuantizeLinear", ONES, outputs=3)
    check_node("MaxPool", ONES[None], kernel_shape=[2])
    listing = ""
    for kernel in scheduler.replay, tiles.multiply_blocks, panels._pack, depthwise._slide, dynamic._quantize:
        for variant in kernel.variants[:1]:
            kernel.write(k := Builder(target), variant)
            listing += llvm.compile_module(k.module("kernel"), target, assembly=True).decode()
    assert all(instruction in listing for instruction in instructions)


@pytest.mark.parametrize("lanes", sorted({4, 16} - {llvm.host().lanes}))
def test_other_vector_widths_give_the_same_results(lanes):
    """The geometry of NEON and of AVX-512."""
    tests = ["-k", "many_blocks or deep", os.path.dirname(__file__)]
    subprocess.run([sys.executable, "-m", "tests.runtime.cpu.widths", str(lanes), *tests], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_compiling_keeps_no_memory():
    script = """
        from graphopt.runtime.cpu.codegen import Builder, llvm

        def kibibytes_after(count):
            for _ in range(count):
                llvm.compile_module(Builder(llvm.host()).module("kernel"), llvm.host())
            return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])

        before = kibibytes_after(20)
        assert kibibytes_after(100) - before < 100 * 15
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
