from pathlib import Path

import pytest

from tests.power.support import scratch


@pytest.fixture
def root():
    with scratch() as path:
        yield Path(path)
