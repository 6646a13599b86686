"""The support table in the docs follows the registry."""

import importlib
import subprocess
import sys
from pathlib import Path

from graphopt.runtime.kernels import FAMILIES
from tests.old_onnx import needs_new_onnx

SCRIPT = Path(__file__).parents[3] / "scripts" / "generate_operator_table.py"


@needs_new_onnx
def test_the_page_is_current():
    # In a process of its own, since other tests register kernels.
    result = subprocess.run([sys.executable, SCRIPT, "--check"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_each_operator_has_all_its_kernels_in_one_family():
    ops = [op for family in FAMILIES for op in importlib.import_module(f"graphopt.runtime.kernels.{family}").KERNELS]
    assert len(ops) == len(set(ops))
