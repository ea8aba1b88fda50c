import bz2
import codecs
import gzip
import io
import lzma
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.config.data import ParallelFiles
from s2s.data import reader
from s2s.data.parallel import read_together
from s2s.data.reader import read_lines
from s2s.errors import InputError

PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress]
ENCODINGS = [("utf-8", ""), *((f"utf-{form}", "\ufeff") for form in ("8", "16-le", "16-be", "32-le", "32-be"))]
LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0\ufeff"), max_size=12), max_size=6)


class Trickle(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, data, size):
        self.data, self.size = io.BytesIO(data), size

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.size])


def piped(data, size=1 << 20, encoding="utf-8"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Trickle(data, size))))
        yield from read_lines("-", encoding)


@given(
    LINES,
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    st.sampled_from(ENCODINGS),
    st.sampled_from(PACKERS),
    st.sampled_from([6, 7, 4096]),
)
def test_every_way_of_saving_gives_the_same_lines(lines, ending, last_ending, encoding, pack, size):
    lines = [*lines, "last"]
    text = encoding[1] + ending.join(lines) + ending * last_ending
    assert list(piped(pack(text.encode(encoding[0])), size)) == lines


@given(st.sampled_from([b"", b"\x1f\x8b", b"\xfd7zXZ\0", b"BZh91AY&SY", codecs.BOM_UTF16_LE]), st.binary(max_size=60))
def test_any_bytes_give_lines_or_a_message(start, data):
    try:
        assert all("\n" not in line for line in piped(start + data, 6))
    except InputError as error:
        assert str(error).startswith(("standard input, line ", "cannot unpack standard input"))


@pytest.mark.parametrize("inside", ["\r", "\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1c", "\0"])
def test_in_an_lf_file_only_lf_ends_a_line(inside):
    assert list(piped(f"a{inside}b\nc\n".encode())) == [f"a{inside}b", "c"]


def test_a_long_cr_file_and_its_later_lfs():
    assert list(piped(b"word\r" * 30_000 + b"a\r\nb\nc", 1000)) == ["word"] * 30_000 + ["a", "b", "c"]


def test_empty_files_and_joined_files():
    assert list(piped(b"")) == list(piped(codecs.BOM_UTF8)) == list(piped(gzip.compress(b""))) == []
    assert list(piped("\ufeffa\n\ufeffb\n".encode())) == ["a", "b"]
    assert list(piped(gzip.compress(b"a\n") + gzip.compress(b"b\n"))) == ["a", "b"]


@pytest.mark.parametrize("size", [1, 4096])
@pytest.mark.parametrize("ending", [b"\n", b"\r"])
def test_bad_bytes_are_reported_at_their_line_after_the_good_ones(size, ending):
    data, got = ending.join([b"a", "é".encode(), b"caf\xe9 x", b"d"]), []
    with pytest.raises(InputError, match="line 3: not valid UTF-8.*--encoding"):
        got.extend(piped(data, size))
    assert got == ["a", "é"]
    assert list(piped(data.replace("é".encode(), b"b"), size, "latin-1"))[2] == "café x"


@pytest.mark.parametrize("data", [b"\x89PNG\r\n", b"corpus.txt" + b"\0" * 90 + b"0000644\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_binary_files_are_named(data, pack):
    with pytest.raises(InputError, match="line 1: .*text"):
        list(piped(pack(data)))


@pytest.mark.parametrize("pack", PACKERS[1:])
def test_a_truncated_archive_is_not_taken_for_a_whole_one(pack):
    with pytest.raises(InputError, match="cannot unpack"):
        list(piped(pack(b"".join(b"line %d\n" % k for k in range(5000)))[:-30]))


def test_an_endless_line_is_refused_without_reading_it_all(monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_CHARS", 1000)
    assert list(piped(b"x" * 1000)) == ["x" * 1000]
    for tail in (b"x" * 1001 + b"\n", b"x" * 1001, b"x" * 10**6 + b"\xff"):
        with pytest.raises(InputError, match="line 2: longer than the limit"):
            list(piped(b"a\n" + tail, 4096))


def test_missing_files_and_folders(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=f"cannot read {path}"):
            list(read_lines(str(path)))


def test_only_blank_lines_may_outlast_the_other_side(tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    first.write_text("1\n2\n")
    second.write_text("x\ny\n\n \n")
    assert list(read_together(ParallelFiles(str(first), (str(second),)))) == [("1", "x"), ("2", "y")]
    second.write_text("x\ny\n\nz\n")
    with pytest.raises(InputError, match=f"{first} has 2, {second} has 4"):
        list(read_together(ParallelFiles(str(first), (str(second),))))
