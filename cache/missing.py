"""The one sentinel for "no value", needed because None is a value that can be stored."""

from typing import Any


class _Missing:
    def __repr__(self) -> str:
        return "<not given>"  # as `help()` shows a default


MISSING: Any = _Missing()
