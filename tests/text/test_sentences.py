"""Where a line is cut into sentences."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.text.sentences import sentence_cuts


def sentences(line, language="en"):
    bounds = [0, *sentence_cuts(line, language), len(line)]
    return [line[start:end].strip() for start, end in itertools.pairwise(bounds)]


@pytest.mark.parametrize(
    "expected",
    [
        ["A dog runs.", "A cat sits."],
        ["a dog runs .", "who is it ?", "a cat !", "it sits ."],
        ['He said "stop!"', "They did so."],
        ['"A dog runs.', 'A cat sits."'],
        ["(A dog runs.)", "A cat sits."],
        ['"Stop!" he said.'],
        ["Mrs. Smith and Dr. Jones run."],
        ["It costs 3.50 with Node.JS today."],
        ["e.g. a dog"],
    ],
    ids=" ".join,
)
def test_english(expected):
    assert sentences(" ".join(expected)) == expected


def test_other_languages():
    assert sentences("你好。我很好。") == ["你好。", "我很好。"]
    assert sentences("Am 3. Mai kam er. Er ging.", "de") == ["Am 3. Mai kam er.", "Er ging."]


@given(st.text("aB1 .!?\"'(。\t\u2028\xa0é😀", max_size=30))
def test_cuts_rise_and_lie_inside_the_line(line):
    cuts = sentence_cuts(line, "en")
    assert cuts == sorted(set(cuts)) and all(0 < cut < len(line) for cut in cuts)
