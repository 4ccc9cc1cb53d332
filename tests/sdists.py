"""Fetches the source distributions whose test suites are run against spillcache."""

import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"


def fetch(name, version, sha256=None, folders=("",)):
    """`folders` of a distribution, which comes through pip's index once and is kept in build/."""
    unpacked = BUILD / f"{name}-{version}"
    if unpacked.is_dir():
        return unpacked
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        wanted = Path(scratch, "requirements.txt")
        wanted.write_text(f"{name}=={version}" + (f" --hash=sha256:{sha256}" if sha256 else ""))
        options = ["--quiet", "--no-deps", f"--no-binary={name}", "--no-build-isolation"]
        command = [sys.executable, "-m", "pip", "download", *options, "-r", wanted, "-d", scratch]
        subprocess.run(command, check=True)
        (archive,) = Path(scratch).glob("*.tar.gz")
        prefixes = tuple(f"{unpacked.name}/{folder}" for folder in folders)
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(scratch, (member for member in tar if member.name.startswith(prefixes)))
        with suppress(OSError):  # another test process was first
            Path(scratch, unpacked.name).rename(unpacked)
    return unpacked
