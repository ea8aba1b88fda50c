"""How protected text goes back, for outputs and alignments that are given."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.text.model import TextModel, TextSide
from s2s.text.profile import Profile
from s2s.text.reading import LineReader, TextOptions
from s2s.text.restoring import Written
from s2s.text.tokenizers import Tokenizer
from s2s.text.writing import line_text, segment_text

SIDE = TextSide(Tokenizer(), [*"abc.", *"123456789"])
READER = LineReader([TextModel(SIDE, SIDE, "nfc", profile=Profile(unit="sentences"))], TextOptions())


def restored(line, output, alignment, *contrasts):
    """The first stand-in is 4, and the second 5."""
    reading = READER.read(line)
    (segment,) = reading.segments
    written = Written(output.split(), alignment)
    return line_text(reading, [segment_text(READER, reading, segment, written, [text.split() for text in contrasts])])


@pytest.mark.parametrize(
    ("line", "output", "alignment", "contrasts", "expected"),
    [
        ("a 75 b", "ein 4-jähriger x", [0, 1, 2], [], "ein 75-jähriger x"),
        ("a 75 b", "ein 4 4 x", [0, 1, 1, 2], [], "ein 75 x"),
        ("a 75 b", "ein vier x", [0, 1, 2], ["ein x", "ein fünf x"], "ein 75 x"),
        ("a 75 b", "ein hund x", [0, 1, 2], ["ein hund x", "ein hund x"], "ein 75 hund x"),
        ("a 75 b", "ein t-shirt x", [0, 1, 2], ["ein t-shirt x"], "ein 75 t-shirt x"),
        ("10 a 20", "5 vor 4", [2, 1, 0], [], "20 vor 10"),
        ("%s a %d", "5 vor 4", [2, 1, 0], [], "%s vor %d"),
        ("a www.c.de b", "ein a-4-b", [0, 1], [], "ein a- www.c.de -b"),
        ("a 30 b 50", "4,5", [1], ["x"], "30, 50"),
        ("a <b>b</b> c .", "x y z .", [0, 1, 2, 3], [], "x <b>y</b> z ."),
        ("<i>a <b>b</b></i>", "x y", [0, 1], [], "<i>x <b>y</b></i>"),
        ("a 75 b", "ein 4 x", None, [], "ein 75 x"),
    ],
)
def test_where_it_goes(line, output, alignment, contrasts, expected):
    assert restored(line, output, alignment, *contrasts) == expected


PARTS = ["1543", "3,14", "http://x.io/Ä", "a@b.de", "{Näme}", "<b  id=7>", "</b>", "%s"]


@given(st.permutations([*PARTS, "a", "b"]), st.lists(st.tuples(st.sampled_from("xyz,4"), st.integers(0, 7))))
def test_each_part_comes_out_once_and_no_word_of_the_contrast_is_lost(words, written):
    output = " ".join(token for token, _ in written)
    text = restored(" ".join(words), output, [position for _, position in written], output.replace("4", ""))
    for part in PARTS:
        assert text.count(part) == 1
        text = text.replace(part, " ")
    assert [c for c in text if c in "xyz,"] == [c for c in output if c in "xyz,"]
