"""Fetches diskcache's source distribution, whose tests and code are the reference."""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

VERSION = "5.6.3"
SHA256 = "2c3a3fa2743d8535d832ec61c2054a1641f41775aa7c556758a109941e33e4fc"
BUILD = Path(__file__).parents[2] / "build"


def fetch():
    """The unpacked distribution. It comes through pip's index once, and is kept under build/."""
    unpacked = BUILD / f"diskcache-{VERSION}"
    if unpacked.is_dir():
        return unpacked
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        wanted = Path(scratch, "requirements.txt")
        wanted.write_text(f"diskcache=={VERSION} --hash=sha256:{SHA256}\n")
        options = ["--quiet", "--no-deps", "--no-binary=diskcache", "--no-build-isolation"]
        command = [sys.executable, "-m", "pip", "download", *options, "-r", wanted, "-d", scratch]
        subprocess.run(command, check=True)
        archive = Path(scratch, f"{unpacked.name}.tar.gz")
        assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(scratch)
        with suppress(OSError):  # another test process was first
            Path(scratch, unpacked.name).rename(unpacked)
    return unpacked
