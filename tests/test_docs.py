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


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor or not target.is_file():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_page_or_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):\s]+)\)", prose_of(page))]
    assert links and [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []
