"""Runs tests with another processor's vector width, on this one's instructions.

python -m tests.runtime.cpu.widths 16 tests/runtime/cpu
"""

import os
import sys

import pytest

from graphopt.runtime.cpu.codegen import CPUTarget, llvm

if __name__ == "__main__":
    os.environ["GRAPHOPT_CACHE_DIR"] = ""  # its keys name the processor, which this contradicts
    lanes = int(sys.argv[1])
    if lanes > llvm.host().lanes:  # LLVM splits a vector that is too wide, but not an instruction that is named
        CPUTarget.is_x86 = CPUTarget.is_arm = False
    CPUTarget.lanes = lanes
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]]))
