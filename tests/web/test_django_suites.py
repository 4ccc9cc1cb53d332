"""Django's `BaseCacheTests` and `SessionTestsMixin`, unmodified, for the installed release."""

import subprocess
import sys
from pathlib import Path

import django

from tests import sdists


def test_djangos_own_tests_pass(tmp_path):
    folders = ("tests/cache/", "tests/sessions_tests/")
    distribution = sdists.fetch("django", django.__version__, folders=folders)
    program = Path(__file__).with_name("django_suites.py")
    command = [sys.executable, program, distribution / "tests", tmp_path]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    results = {name: (int(run), int(bad)) for name, run, bad in map(str.split, lines.splitlines())}
    for name, least in {"CacheTests": 52, "SessionTests": 65, "LoginTests": 3}.items():
        assert results[name][0] >= least and results[name][1] == 0
