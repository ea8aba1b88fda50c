"""Words in the characters that a model knows."""

import pytest

from s2s.text.model import TextModel, TextSide
from s2s.text.profile import Profile
from s2s.text.spelling import Speller
from s2s.text.tokenizers import CharTokenizer


@pytest.mark.parametrize(
    ("alphabet", "typed", "read", "read_for_copying"),
    [
        ("aQu", "aqua", "aQua", "aqua"),
        ("cafe", "café", "cafe", "café"),
        ("oeuf", "œuf", "oeuf", "œuf"),
        ("la'", "l’a", "l'a", "l'a"),
        ("ıişk", "IŞIK", "ışık", "ışık"),
    ],
)
def test_a_model_that_copies_keeps_a_letter_that_it_lacks(alphabet, typed, read, read_for_copying):
    side = TextSide(CharTokenizer(), list(alphabet))
    for copies, expected in ((False, read), (True, read_for_copying)):
        model = TextModel(side, side, "nfc", copies, profile=Profile("words", most_capitals=1))
        assert Speller([model]).read(typed) == expected
