"""Room for text that is needed twice, since a pipe can be read only once."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import IO

from s2s.errors import WriteError

_IN_MEMORY = 32 * 1024 * 1024  # bytes; more goes to TMPDIR


@contextlib.contextmanager
def spool_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
            yield file
    except OSError as error:
        raise WriteError(f"a temporary file in {tempfile.gettempdir()} (TMPDIR)", error) from None
