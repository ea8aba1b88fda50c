"""The one reader of text files, pipes and standard input."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from s2s.errors import InputError

STDIN = "-"
MAX_LINE_CHARS = 10_000_000
CR_LOOKAHEAD = 65_536  # lines end in CR if no LF comes before this many characters past the first CR
_BLOCK = 1 << 20

_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"\xfd7zXZ\x00": lzma.LZMAFile,
    **{b"BZh%d%s" % (level, mark): bz2.BZ2File for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P\x90")},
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


class _Undecodable(Exception):
    """Raised where the line number is not known."""


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


class _Source(io.RawIOBase):
    """Bytes as they arrive, with a look at the first few. It never waits for more than it needs."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.next, self.head = read, b""

    def find(self, signatures: dict[bytes, Any]) -> Any:
        while any(len(known) > len(self.head) and known.startswith(self.head) for known in signatures):
            if not (more := self.next(_BLOCK)):
                break
            self.head += more
        return next((value for known, value in signatures.items() if self.head.startswith(known)), None)

    def readable(self) -> bool:
        return True

    def read(self, size: int = _BLOCK) -> bytes:
        if not self.head:
            return self.next(size)
        data, self.head = self.head[:size], self.head[size:]
        return data


def _unpacked(source: _Source) -> _Source:
    opener = source.find(_COMPRESSIONS)
    if opener is None:
        return source
    return _Source(opener(source).read1)


def _is_binary(head: bytes) -> bool:
    head = head[:8192]
    if head.startswith(_BINARY_SIGNATURES) or head[257:263] in (b"ustar\0", b"ustar "):
        return True
    controls = len(_CONTROLS.findall(head))
    if b"\0" not in head or controls < 3:  # a stray NUL is only white space
        return False
    return controls > len(head) / 10 or "\ufffd" in head.decode("utf-8", "replace")[:-1]


def _texts(source: _Source, encoding: str, name: str) -> Iterator[str]:
    encoding = source.find(_BYTE_ORDER_MARKS) or encoding
    if not encoding.startswith(("utf-16", "utf-32")) and _is_binary(source.head):
        raise InputError(
            f"{name}, line 1: this is a binary file, not text",
            "export it as plain text, or give --encoding utf-16-le if it is UTF-16 with no byte-order mark",
        )
    decoder = codecs.getincrementaldecoder(encoding)()
    while True:
        data = source.read(_BLOCK)
        before = decoder.getstate()
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError:
            # Hand over what precedes the fault, so that the error gets its line.
            decoder.setstate(before)
            good: list[str] = []
            with contextlib.suppress(UnicodeError):
                good.extend(decoder.decode(data[k : k + 1]) for k in range(len(data)))
            yield "".join(good)
            raise _Undecodable(encoding.upper()) from None
        if not data:
            return
        yield text


class _Lines:
    """Cuts text into lines. In a file with LFs only LF ends a line; a lone CR is then white space."""

    def __init__(self) -> None:
        self.rest = ""
        self.ending: str | None = None

    def _decide(self, final: bool) -> None:
        cr, lf = self.rest.find("\r"), self.rest.find("\n")
        if lf >= 0 and (cr < 0 or lf <= cr + CR_LOOKAHEAD):
            self.ending = "\n"
        elif cr >= 0 and (final or len(self.rest) > cr + CR_LOOKAHEAD):
            self.ending = "\r"

    def add(self, text: str, final: bool = False) -> list[str]:
        self.rest += text
        if self.ending is None:
            self._decide(final)
        if self.ending is None:
            return []
        if self.ending == "\r":  # any LF that turns up later ends a line too
            held = "\r" if self.rest.endswith("\r") and not final else ""
            *lines, rest = re.split("\r\n|\r|\n", self.rest.removesuffix(held))
            self.rest = rest + held
        else:
            *lines, self.rest = self.rest.split("\n")
        return lines


def _blocks(source: _Source, encoding: str, name: str) -> Iterator[list[str]]:
    cutter, count = _Lines(), 0

    def checked(lines: list[str]) -> Iterator[list[str]]:
        nonlocal count
        good = lines
        if max(map(len, lines), default=0) > MAX_LINE_CHARS:
            good = list(itertools.takewhile(lambda line: len(line) <= MAX_LINE_CHARS, lines))
        count += len(good)
        if good:  # files that were joined together have byte-order marks further down
            yield [line.removesuffix("\r").removeprefix("\ufeff") for line in good]
        if len(good) < len(lines) or len(cutter.rest) > MAX_LINE_CHARS + CR_LOOKAHEAD:
            raise InputError(
                f"{name}, line {count + 1}: longer than the limit of {MAX_LINE_CHARS:,} characters",
                "put one sentence on each line",
            )

    try:
        for text in _texts(_unpacked(source), encoding, name):
            yield from checked(cutter.add(text))
    except _Undecodable as error:
        yield from checked(cutter.add("", final=True))
        raise InputError(
            f"{name}, line {count + 1}: not valid {error}",
            "convert the file to UTF-8, or name its encoding with --encoding (latin-1, cp1252, ...)",
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{name}, line {count + 1}: cannot read on ({reason})", "get a whole copy of the file"
        ) from None
    yield from checked(cutter.add("", final=True))
    last, cutter.rest = cutter.rest, ""
    if last.removeprefix("\ufeff"):
        yield from checked([last])


def read_blocks(path: str, encoding: str = "utf-8") -> Iterator[list[str]]:
    """Lines without their ends, in blocks of as many as can be had without waiting.

    All lines before a fault are delivered before it is raised.
    """
    if path == STDIN:
        if sys.stdin is None:
            raise InputError("standard input is closed", "name a file instead")
        stream: Any = sys.stdin.buffer
        yield from _blocks(_Source(stream.read1), encoding, display_name(path))
        return
    try:
        stream = open(path, "rb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None
    with stream:
        yield from _blocks(_Source(stream.read), encoding, path)


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    for block in read_blocks(path, encoding):
        yield from block
