"""The one reader of text files, pipes and standard input."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, cast

from s2s.errors import InputError

STDIN = "-"
MAX_LINE_CHARS = 10_000_000
CR_LOOKAHEAD = 65_536  # lines end in CR if no LF comes before this many characters past the first CR
_BLOCK = 1 << 20
_HEAD = 8192  # the most bytes that are looked at to tell what a file is

_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
}
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_BINARY_SIGNATURES = (b"PK\x03\x04", b"%PDF-", b"\x89PNG", b"\x28\xb5\x2f\xfd", b"\xd0\xcf\x11\xe0")

# Undecodable bytes become a character that no text holds, so that the error can name their line.
_UNDECODABLE = "\udfff"
codecs.register_error("s2s-mark", lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end))


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


class _Peeked(io.RawIOBase):
    """A stream with a look at its `head`: all that has arrived by the end of its first line."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.head = b""
        while b"\n" not in self.head and len(self.head) < _HEAD and (more := stream.read1(_BLOCK)):
            self.head += more
        self.unread = self.head

    def readable(self) -> bool:
        return True

    def read(self, size: int = _BLOCK) -> bytes:
        data, self.unread = self.unread[:size], self.unread[size:]
        return data or self.stream.read1(size)


def _unpacked(stream: Any) -> _Peeked:
    source = _Peeked(stream)
    for signature, opener in _COMPRESSIONS.items():
        if re.match(signature, source.head):
            return _Peeked(opener(source))
    return source


def _is_binary(head: bytes) -> bool:
    """UTF-16 without a byte-order mark counts: it often is valid UTF-8, with a NUL after each letter."""
    if head.startswith(_BINARY_SIGNATURES) or head[257:263] in (b"ustar\0", b"ustar "):
        return True
    controls = len(_CONTROLS.findall(head))
    if b"\0" not in head or controls < 3:  # a stray NUL is only white space
        return False
    return controls > len(head) / 10 or "\ufffd" in head.decode("utf-8", "replace")[:-1]


def _with_lf(texts: Iterator[str]) -> Iterator[str]:
    """The text as it is, unless its lines end in CR alone."""
    held = ""
    for text in texts:
        held += text
        first_line, lf, _ = held.partition("\n")
        cr = first_line.find("\r")
        if 0 <= cr < len(first_line) - CR_LOOKAHEAD:
            break
        if lf:
            yield from itertools.chain([held], texts)
            return
        if cr < 0:
            yield held
            held = ""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, itertools.chain([held], texts))
    yield newlines.decode("", final=True)


def _split(texts: Iterator[str]) -> Iterator[list[str]]:
    rest = ""
    for text in texts:
        *lines, rest = (rest + text).split("\n")
        yield lines
        if len(rest) > MAX_LINE_CHARS:
            break
    if rest.removeprefix("\ufeff"):
        yield [rest]


def _is_sound(line: str) -> bool:
    return len(line) <= MAX_LINE_CHARS and _UNDECODABLE not in line


def _blocks(stream: Any, encoding: str, name: str) -> Iterator[list[str]]:
    count = 0
    try:
        source = _unpacked(stream)
        encoding = next((named for mark, named in _BYTE_ORDER_MARKS.items() if source.head.startswith(mark)), encoding)
        if not encoding.startswith(("utf-16", "utf-32")) and _is_binary(source.head[:_HEAD]):
            raise InputError(
                f"{name}, line 1: this is a binary file, not text",
                "export it as plain text, or give --encoding utf-16-le if it is UTF-16 with no byte-order mark",
            )
        texts = codecs.iterdecode(iter(source.read, b""), encoding, "s2s-mark")
        for lines in _split(_with_lf(texts)):
            good = list(itertools.takewhile(_is_sound, lines))
            if good:  # files that were joined together have byte-order marks further down
                yield [line.removesuffix("\r").removeprefix("\ufeff") for line in good]
            count += len(good)
            if len(good) == len(lines):
                continue
            if _UNDECODABLE in lines[len(good)][:MAX_LINE_CHARS]:
                raise UnicodeError
            raise InputError(
                f"{name}, line {count + 1}: longer than the limit of {MAX_LINE_CHARS:,} characters",
                "put one sentence on each line",
            )
    except UnicodeError:
        raise InputError(
            f"{name}, line {count + 1}: not valid {encoding.upper()}",
            "convert the file to UTF-8, or name its encoding with --encoding (latin-1, cp1252, ...)",
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{name}, line {count + 1}: cannot read on ({reason})", "get a whole copy of the file"
        ) from None


def read_blocks(path: str, encoding: str = "utf-8") -> Iterator[list[str]]:
    """Lines without their ends, in blocks of as many as can be had without waiting.

    All lines before a fault are delivered before it is raised.
    """
    if path == STDIN:
        if sys.stdin is None:
            raise InputError("standard input is closed", "name a file instead")
        yield from _blocks(sys.stdin.buffer, encoding, display_name(path))
        return
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None
    with stream:
        yield from _blocks(stream, encoding, path)


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    for block in read_blocks(path, encoding):
        yield from block
