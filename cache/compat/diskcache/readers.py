"""The file that `read=True` gives."""

import io
import shutil
import tempfile
from typing import IO, Any


class Reader(io.BufferedReader):
    """A stored value as a seekable binary file."""

    _copy: IO[bytes] | None = None

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)

    @property
    def name(self) -> str:
        """The path of a copy, made at the first use, that lasts as long as this object."""
        if self._copy is None:
            copy = tempfile.NamedTemporaryFile(prefix="spillcache-value-")  # noqa: SIM115
            position = self.tell()
            self.seek(0)
            shutil.copyfileobj(self, copy)
            self.seek(position)
            copy.flush()
            self._copy = copy
        return self._copy.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a cached value>"  # the default would make the copy

    def __del__(self) -> None:
        self.close()
        if self._copy is not None:
            self._copy.close()
