"""An input file that keeps what has been read of it, for an output that repeats the input."""

import io
from collections import deque
from collections.abc import Iterator

from s2s.data.formats.records import numbered
from s2s.data.formats.workbook import whole_workbook
from s2s.data.reader import InputFile


class KeptFile(InputFile):
    """An input file that also keeps its lines or its bytes, once `lines`, `raw_lines` or `content` has been set.

    The writer that repeats the lines removes them from their queue.
    """

    lines: deque[tuple[int, str]] | None = None  # with their numbers
    raw_lines: deque[str] | None = None  # with their own line ends
    content: bytes | None = None

    def keep_content(self) -> None:
        """Reads the whole of a workbook, which can then be read again and again."""
        self.content = whole_workbook(self).getvalue()

    def chunks(self) -> Iterator[bytes]:
        return super().chunks() if self.content is None else iter([self.content])

    def texts(self) -> Iterator[str]:
        rest = ""
        for text in super().texts():
            if self.raw_lines is not None:
                lines = io.StringIO(rest + text, newline="").readlines()
                rest = lines.pop() if lines and not lines[-1].endswith("\n") else ""
                self.raw_lines.extend(lines)
            yield text
        if self.raw_lines is not None and rest:
            self.raw_lines.append(rest)

    def blocks(self, cr_ends_line: bool = False) -> Iterator[list[str]]:
        for lines in numbered(super().blocks(cr_ends_line)):
            if self.lines is not None:
                self.lines.extend(lines)
            yield [line for _, line in lines]
