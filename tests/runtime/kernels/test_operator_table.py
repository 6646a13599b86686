"""The support table in the docs follows the registry."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "scripts" / "generate_operator_table.py"


def test_the_page_is_current():
    # In a process of its own, since other tests register kernels.
    result = subprocess.run([sys.executable, SCRIPT, "--check"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
