"""Turns a file, a pipe or standard input into bytes and lines."""

import codecs
import contextlib
import functools
import io
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import IO, cast

from xopen import xopen

from s2s.data.spool import spool_file
from s2s.errors import InputError

STDIN = "-"
MAX_LINE_CHARS = 10_000_000
_BLOCK = 1 << 18
_HEAD = 1 << 16  # bytes that are examined to detect a file's format

# Undecodable bytes become a character that no text holds, so that the error can name their line.
_UNDECODABLE = "\udfff"
codecs.register_error("s2s-mark", lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end))
_PADDING = "\0" * 4  # as in an archive, which may well be valid UTF-8

_copies: dict[str, IO[bytes]] = {}  # temporary copies of streams, by path


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def is_stream(path: str) -> bool:
    """Returns whether the path can be read only once, like a pipe."""
    if path == STDIN or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/self/")):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextlib.contextmanager
def read_again(paths: Iterable[str]) -> Iterator[None]:
    """Copies the streams among `paths`, so that inside the block they can be read repeatedly, one pass at a time."""
    with contextlib.ExitStack() as stack:
        for path in filter(is_stream, dict.fromkeys(paths)):
            copy = stack.enter_context(spool_file())
            for block in _decompressed(path):
                copy.write(block)
            _copies[path] = copy
            stack.callback(_copies.pop, path)
        yield


def _decompressed(path: str) -> Iterator[bytes]:
    """Yields the decompressed content, as many bytes at a time as can be read without blocking."""
    if copy := _copies.get(path):
        copy.seek(0)
        yield from iter(functools.partial(copy.read, _BLOCK), b"")
        return
    if path == STDIN and sys.stdin is None:
        raise InputError("standard input is closed", "name a file instead")
    try:
        # A file opened by descriptor has no name, so xopen detects the compression from its content.
        with (
            contextlib.nullcontext(sys.stdin.buffer)
            if path == STDIN
            else open(os.open(path, os.O_RDONLY), "rb") as packed
        ):
            stream = cast(io.BufferedReader, xopen(packed, "rb", threads=0))
            yield from iter(functools.partial(stream.read1, _BLOCK), b"")
    except Exception as error:  # each decompressor has errors of its own
        if reason := getattr(error, "strerror", None):
            raise InputError(f"cannot read {display_name(path)}: {reason}", "check the path") from None
        raise InputError(f"cannot unpack {display_name(path)} ({error})", "get a whole copy of the file") from None


def _is_utf8(chunk: bytes) -> bool:
    """Returns whether the chunk is valid UTF-8 and not plain ASCII. Its last character may be cut short."""
    text = chunk.decode(errors="replace").removesuffix("\ufffd")
    return not text.isascii() and "\ufffd" not in text


def _split(texts: Iterable[str]) -> Iterator[list[str]]:
    rest = ""
    for text in texts:
        *lines, rest = (rest + text).split("\n")
        yield lines
        if len(rest) > MAX_LINE_CHARS:
            break
    if rest.removeprefix("\ufeff"):
        yield [rest]


def _is_valid_line(line: str) -> bool:
    return len(line) <= MAX_LINE_CHARS and _UNDECODABLE not in line and _PADDING not in line


class InputFile:
    """An input that can be read once. Its first bytes, `head`, can be inspected beforehand.

    A `live` input is processed while it arrives, so its head is only what has arrived by the end of its first line.
    """

    def __init__(self, path: str, encoding: str = "utf-8", live: bool = False) -> None:
        self.path, self.name, self.live = path, display_name(path), live
        self.head = b""
        self._rest = _decompressed(path)
        while len(self.head) < _HEAD and not (live and b"\n" in self.head) and (more := next(self._rest, b"")):
            self.head += more
        start = self.head[:4]
        is_unmarked = start.isascii() and start.count(0) < 2
        marked = "utf-8" if is_unmarked else json.detect_encoding(start)  # it knows the byte-order marks
        self.encoding = encoding if marked == "utf-8" else marked

    @functools.cached_property
    def first_lines(self) -> list[str]:
        """Returns the lines of `head` that are not blank."""
        lines = self.head[:_HEAD].decode(self.encoding, "replace").splitlines()
        whole = lines[:-1] if len(self.head) > _HEAD and len(lines) > 1 else lines
        return [line for line in whole if line.strip()]

    @property
    def is_binary(self) -> bool:
        return _PADDING in self.head.decode(self.encoding, "replace")

    def chunks(self) -> Iterator[bytes]:
        return itertools.chain([self.head], self._rest)

    def texts(self) -> Iterator[str]:
        """Yields decoded text. Valid UTF-8 is read as such, since --encoding is meant for a command's other files."""
        decoder, is_ascii = codecs.getincrementaldecoder(self.encoding)("s2s-mark"), True
        for chunk in self.chunks():
            if is_ascii and not (is_ascii := chunk.isascii()) and _is_utf8(chunk):
                decoder = codecs.getincrementaldecoder("utf-8")("s2s-mark")
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)

    def text(self, most_chars: int) -> str:
        """Returns the whole text, but stops reading once it is longer than `most_chars`."""
        text = io.StringIO(newline="")
        for part in self.texts():
            text.write(part)
            if text.tell() > most_chars:
                break
        before, is_undecodable, _ = text.getvalue().partition(_UNDECODABLE)
        if is_undecodable:
            raise self._line_error(before.count("\n") + 1, _UNDECODABLE)
        return before.removeprefix("\ufeff")

    def blocks(self, cr_ends_line: bool = False) -> Iterator[list[str]]:
        """Yields lines without their ends, as many at a time as can be read without blocking, up to any invalid one.

        Unless `cr_ends_line`, a stray CR ends no line if the head has an LF, so that parallel files stay aligned.
        """
        texts = self.texts()
        if cr_ends_line or (b"\r" in self.head and b"\n" not in self.head):
            newlines = io.IncrementalNewlineDecoder(None, translate=True)
            texts = itertools.chain(map(newlines.decode, texts), map(newlines.decode, [""], [True]))
        count = 0
        for lines in _split(texts):
            good = list(itertools.takewhile(_is_valid_line, lines))
            if good:  # concatenated files have byte-order marks further down
                yield [line.removesuffix("\r").removeprefix("\ufeff") for line in good]
            count += len(good)
            if len(good) < len(lines):
                raise self._line_error(count + 1, lines[len(good)])

    def _line_error(self, number: int, line: str) -> InputError:
        place = f"{self.name}, line {number}"
        if _PADDING in line:
            return InputError(f"{place}: this is not text", "unpack it, or export it as plain text")
        if _UNDECODABLE in line[:MAX_LINE_CHARS]:
            cure = "save it as text in UTF-8, or name its encoding, as in --encoding cp1252"
            return InputError(f"{place}: not valid {self.encoding.upper()}", cure)
        cure = "put one sentence on each line"
        return InputError(f"{place}: longer than the limit of {MAX_LINE_CHARS:,} characters", cure)


def read_blocks(path: str, encoding: str = "utf-8") -> Iterator[list[str]]:
    yield from InputFile(path, encoding, live=True).blocks()


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    for block in read_blocks(path, encoding):
        yield from block
