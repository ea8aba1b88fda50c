"""What is measured on training rows, and what is guessed from a vocabulary."""

from collections import Counter

import pytest

from s2s.text.guessing import guess_profile
from s2s.text.model import TextModel, TextSide
from s2s.text.profile import Example, Profile, measure_profile
from s2s.text.tokenizers import CharTokenizer, Tokenizer

SENTENCES = [Example(f"the dog has {n} bones .", f"der hund hat {n} knochen .") for n in range(40)]
SPELT_OUT = [Example(f"the dog has {n} bones .", "the dog has twenty-one bones .") for n in range(40)]
WORDS = [Example(word, " ".join(word)) for word in ["cat", "dog", "Paris", "bird"] * 5]


def test_sentences_and_words_are_told_apart():
    assert measure_profile(SENTENCES) == Profile(unit="sentences", needs_tags=False, rare_cases=("upper", "title"))
    assert measure_profile([Example("我们今天去学校上课。", "x")]).unit == "sentences"
    assert measure_profile([Example("w a l k e d", "w a l k")]).unit == "words"
    assert measure_profile(WORDS) == Profile(
        unit="words", most_capitals=1, most_words=1, needs_tags=False, common_marks=""
    )


def test_what_training_changes_is_left_to_the_model():
    assert measure_profile(SPELT_OUT).rewrites == ("number",)
    assert measure_profile([Example("the <b>dog</b> runs far", "the dog runs far")] * 30).rewrites == ("markup",)
    assert measure_profile([*SPELT_OUT, Example("21", "twenty-one")] * 20).reads_wordless
    assert measure_profile([Example("A dog runs. A cat sits.", "x")] * 9 + SENTENCES[:9]).paragraphs


def test_the_language_is_the_one_whose_rules_keep_the_training_lines_whole():
    lines = [f"Am {n}. Mai kam er bzw. Anna heim." for n in range(1, 30)]
    profile = measure_profile([Example(line, line) for line in lines])
    assert (profile.language, profile.paragraphs) == ("de", False)


def test_case_and_tags():
    assert measure_profile([Example("CAT", "K AE T")]).case == "upper"
    assert measure_profile([Example("Anna", "Анна")]).case == "title"
    profile = measure_profile([Example("a", "b", ["N", "PL", "PL"]), Example("a", "c", ["N"])])
    assert (profile.repeated_tags, profile.needs_tags) == (("PL",), True)


def test_a_tuned_model_still_reads_what_its_parent_did():
    tuned = measure_profile(WORDS, measure_profile(SPELT_OUT))
    assert (tuned.unit, tuned.rewrites) == ("sentences", ("number",))


def test_a_profile_is_stored_as_plain_data_and_checked():
    profile = measure_profile(SPELT_OUT)
    assert Profile.from_plain(profile.to_plain()) == profile
    for damaged in ({"unit": "pages"}, {"most_words": "true"}):
        with pytest.raises(ValueError, match="profile"):
            Profile.from_plain(damaged)


def guessed(rows, tokenizer):
    counts = (Counter(token for row in rows for token in tokenizer.split(row[side])) for side in (0, 1))
    source, target = (TextSide(tokenizer, [token for token, _ in own.most_common()]) for own in counts)
    return guess_profile(TextModel(source, target, "nfc"))


@pytest.mark.parametrize("tokenizer", [Tokenizer(), CharTokenizer()], ids=["word", "char"])
def test_a_guess_finds_sentences_and_numbers_that_are_spelt_out(tokenizer):
    profile = guessed(SPELT_OUT[:2], tokenizer)
    assert (profile.unit, profile.rewrites) == ("sentences", ("number",))


def test_a_guess_finds_words_and_their_case():
    assert (guessed(WORDS, CharTokenizer()).unit, guessed(WORDS, CharTokenizer()).most_words) == ("words", 1)
    assert guessed([Example("CAT", "KAT")], CharTokenizer()).case == "upper"
