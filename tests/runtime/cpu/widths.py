"""Runs tests with another processor's vector width.

    python -m tests.runtime.cpu.widths 8 tests/runtime/cpu

On x86, a narrower width has only the instructions of such a processor, SSE4.2 or AVX2, and any that are added as in
`8+avxvnni`. Any other width has this processor's instructions.
"""

import os
import sys

import pytest

from graphopt.runtime.cpu.codegen import CPUTarget, llvm

SSE = "sse sse2 sse3 ssse3 sse4.1 sse4.2".split()  # noqa: SIM905
OLDER = {4: ("nehalem", SSE), 8: ("haswell", [*SSE, "avx", "avx2", "f16c", "fma"])}


def pretend(lanes, *added):
    host = llvm.host()
    if host.is_x86 and lanes < host.lanes:
        assert set(added) <= set(host.features), "this processor lacks those instructions"
        cpu, features = OLDER[lanes]
        target = CPUTarget(host.triple, cpu, (*features, *added))
        llvm.host = lambda: target
        return
    os.environ["GRAPHOPT_CACHE_DIR"] = ""  # its keys name the processor, which this contradicts
    if lanes > host.lanes:  # LLVM splits a vector that is too wide, but not an instruction that is named
        CPUTarget.is_x86 = CPUTarget.is_arm = False
    CPUTarget.lanes = lanes


if __name__ == "__main__":
    lanes, *added = sys.argv[1].split("+")
    pretend(int(lanes), *added)
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]]))
