"""The Python examples of each page run, in order, as one program."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text())
]


def program_of(text):
    """The page with all but its examples blanked, so that a traceback has the page's lines."""
    program = ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n"))
        program += textwrap.dedent(block[2])
    return program


def test_examples_are_found():
    assert ROOT / "docs/values.md" in PAGES
    page = "a\n```python\nx = 1\n```\n```sh\nls\n```\n  ```python\n  y = x\n  ```\n"
    assert program_of(page) == "\n\nx = 1\n\n\n\n\n\ny = x\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(program_of(page.read_text()))
    environment = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True)
