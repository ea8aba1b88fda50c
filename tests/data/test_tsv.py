import csv
import io

import pytest

from s2s.config.data import TableConfig
from s2s.data.tsv import read_tsv
from s2s.errors import InputError
from s2s.files.logs import console_text

PAIRS = [("a cat", "eine Katze"), ('he said "no"', '"nein", sagte er'), ('"Run"', '"Lauf"'), ('5" nail', "Nagel, kurz")]


@pytest.fixture
def read(tmp_path):
    def read(text, quoting="auto", header="auto", columns=()):
        (tmp_path / "p.tsv").write_bytes(text.encode())
        return [row[1:3] for row in read_tsv(str(tmp_path / "p.tsv"), "utf-8", TableConfig(quoting, header, columns))]

    return read


@pytest.mark.parametrize("pairs", [PAIRS, PAIRS[:1], [("a, b", "c"), ("d", "e")], [("two\nlines", "x"), ("y", "z")]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_as_a_spreadsheet_saves_it(read, pairs, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter="\t", quoting=quoting).writerows([[], *([*pair, "", ""] for pair in pairs), ["", ""]])
    assert read(text.getvalue()) == pairs


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        [("a", "b"), ('"Run"', '"Lauf"')],
        [("a, b", "c"), ('"Run, now"', '"Lauf, jetzt"')],
        [('"It began', "x"), ("y", "z"), ('and ended"', "w")],
        [("x", '"Es begann'), ("y", 'und endete"')],
        [('"open', 'close"'), ("a", "b")],
    ],
)
def test_quotation_marks_in_a_plain_file_survive(read, pairs):
    assert read("".join(f"{source}\t{target}\n" for source, target in pairs)) == pairs


def test_cells_quoted_only_for_their_commas(read):
    assert read('"a, b"\tc\nd\te\n') == [("a, b", "c"), ("d", "e")]


def test_the_guess_can_be_overruled(read):
    assert read('"a"\t"b"\n', quoting="none") == [('"a"', '"b"')]
    assert read('"a"\tb\n', quoting="csv") == [("a", "b")]
    with pytest.raises(InputError, match="line 2.*--pairs-quoting none"):
        read('a\tb\n"c" d\te\n', quoting="csv")


def test_header_rows(read, caplog):
    assert read("\nSource\tTarget\na\tb\nsource\ttarget\n") == [("a", "b"), ("source", "target")]
    assert "line 2: skipped as a header row" in caplog.text
    assert read("source\ttarget\n", header="no") == [("source", "target")]
    assert read("x\ty\na\tb\n", header="yes") == [("a", "b")]
    assert read("My corpus\t\nen\tde\na\tb\n") == [("My corpus", ""), ("a", "b")]
    assert read("word\twort\n") == [("word", "wort")]


def test_empty_sides_and_stray_tabs(read):
    assert read("a\t\n\tb\n\tc\t\td\n") == [("a", ""), ("", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a;b\n", "line 1: no tab.*semicolons"), ("a\tb\nc,d\n", "line 2: no tab.*commas"), ("1\ta\tb\n", "3 columns")],
)
def test_other_shapes_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("header", ["auto", "yes"])
@pytest.mark.parametrize("names", ["target\tsource", "Output\tInput", "translation\tsource text", "tgt\ten"])
def test_a_header_gives_the_order(read, names, header):
    assert read(f"{names}\nb\ta\nd\t\n", header=header) == [("a", "b"), ("", "d")]
    assert read(f"{names}\nb\ta\n", header=header, columns=("source", "target")) == [("b", "a")]


def test_an_order_that_a_header_does_not_settle_is_named(read, caplog):
    assert read("ipa\tword\nb\ta\n") == [("b", "a")]
    assert "'ipa' as the source and 'word' as the target" in console_text(caplog.records[0])
    assert "--columns" in caplog.text


def test_named_columns(read):
    names = "skip", "target", "source"
    assert read("1\tb\ta\n2\t\tc\n3\td\n", columns=names) == [("a", "b"), ("c", ""), ("", "d")]
    with pytest.raises(InputError, match="line 2: more than the 3 columns"):
        read("1\tb\ta\t\n2\tb\ta\tx\n", columns=names)


def test_an_empty_column_is_not_passed_over_in_silence(read, caplog):
    covered = "walk\t\tV;PST\nrun\t\tV;PRS\n"
    with pytest.raises(InputError, match="column 2 is empty.*--columns source,skip,target"):
        read(covered)
    assert read(covered, columns=("source", "skip", "target")) == read(f"source\t\ttarget\n{covered}")
    assert read("\ta\tb\n") == [("a", "b")] and "--columns skip,source,target" in caplog.text
    assert (
        len(read("a\tb\nc\td\ne\t\tnote\n")) == 3 and "other columns than the rest (the first is line 3)" in caplog.text
    )
