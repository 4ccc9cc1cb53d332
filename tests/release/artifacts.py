"""Makes the sdist, and looks into compiled modules."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]

# Older processors take these for `bsf` and `nop`, which is why compilers emit them for any.
HARMLESS = {"tzcnt", "endbr64"}


def make_sdist(folder):
    command = ["setup.py", "--quiet", "egg_info", "--egg-base", folder, "sdist", "-d", folder]
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
    (sdist,) = Path(folder).glob("*.tar.gz")
    return sdist


def beyond_x86_64(binaries):
    """The instructions in these files that the assembler refuses for the first x86-64."""
    dump = ["objdump", "--disassemble", "--no-show-raw-insn", "--no-addresses", *binaries]
    listing = subprocess.run(dump, check=True, capture_output=True, text=True).stdout
    one_of_each = dict(re.findall(r"^\t(\w+)(.*)", listing, re.MULTILINE))
    assert "ret" in one_of_each
    source = "".join(f"{name}{operands}\n" for name, operands in one_of_each.items())
    assemble = ["env", "LC_ALL=C", "as", "--64", "-march=generic64", "-o", "/dev/null"]
    errors = subprocess.run(assemble, input=source, capture_output=True, text=True).stderr
    refused = set(re.findall(r"`(\w+)' is not supported", errors))
    return (refused | {name for name in one_of_each if name.startswith("v")}) - HARMLESS
