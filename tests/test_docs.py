"""Every ```python block of the README and the docs runs: page by page, top to bottom, in an empty folder.

A block whose first line is `# file: NAME` is also written to that file, for later blocks to import or load.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    """The page with its prose blanked out, so that a traceback gives the page's own line numbers."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    for code in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# file: ([\w.]+)\n", code):
            (tmp_path / named[1]).write_text(code, "utf-8")
    script = tmp_path / f"page_{page.stem.replace('-', '_')}.py"
    script.write_text(script_of(page), "utf-8")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, script.name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, f"{page.name} fails:\n{done.stderr}"
