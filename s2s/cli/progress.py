"""A progress bar over the lines of an input, on a terminal only."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from s2s.data.formats.choice import format_by_name
from s2s.data.reader import read_blocks
from s2s.errors import InputError

DELAY = 1  # seconds before the bar appears
_MAX_BYTES_COUNTED = 1 << 28


def _count_lines(path: str | None) -> int | None:
    """Counts the input's lines. Returns None if it is too large, cannot be read twice, or its lines are not rows."""
    if path and format_by_name(path) in ("xlsx", "json", "parquet", "tmx", "conllu"):
        return None
    if not path or not os.path.isfile(path) or path.startswith("/dev/") or os.path.getsize(path) > _MAX_BYTES_COUNTED:
        return None
    with contextlib.suppress(InputError):  # the real read will report it, with the line number
        return sum(map(len, read_blocks(path, "latin-1")))
    return None


@contextlib.contextmanager
def line_counter(path: str | None, shown: bool) -> Iterator[Callable[[int], object]]:
    """Shows the progress bar, and yields a function to call with the number of newly finished lines."""
    typed = path in (None, "-") and sys.stdin is not None and sys.stdin.isatty()
    if typed or not (shown and sys.stderr.isatty()):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(
        total=_count_lines(path), unit=" lines", delay=DELAY, leave=False, dynamic_ncols=True, smoothing=0
    ) as bar:
        yield bar.update
