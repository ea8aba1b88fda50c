"""Temporary files for data that is needed twice, since a pipe can be read only once and a corpus may exceed memory."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from s2s.errors import WriteError

IN_MEMORY = 1 << 20  # bytes


@contextlib.contextmanager
def spool_file(folder: Path | None = None) -> Iterator[IO[bytes]]:
    """Opens an unnamed temporary file in `folder` or TMPDIR, so nothing is left behind however the process ends."""
    try:
        with tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(folder) if folder else None) as file:
            yield file
    except OSError as error:
        raise WriteError(f"a temporary file in {folder or tempfile.gettempdir() + ' (TMPDIR)'}", error) from None
