"""Constraints and avoided phrases."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import s2s
from tests.helpers import NUMBERS, run, train, write_corpus, write_lines

WORDS = st.sampled_from(list(NUMBERS.values()))
PHRASES = st.lists(st.lists(WORDS, min_size=1, max_size=2).map(" ".join), max_size=3)
SOURCES = st.lists(st.sampled_from(list(NUMBERS)), min_size=1, max_size=6).map(" ".join)
OPTIONS = st.sampled_from(
    [
        {"beam_size": 1},
        {"beam_size": 2},
        {"nbest_size": 2, "max_input_len": 4},
        {"nbest_size": 5},
        {"nbest_size": 3, "beam_prune": 2, "beam_search_stop": "first"},
        {"nbest_size": 3, "beam_size": 3, "top_k": 3, "seed": 1},
    ]
)


def holds(text, phrase):
    return f" {phrase} " in f" {text} "


@pytest.fixture(scope="module")
def untrained(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained") / "model"
    train(toy, folder, "--tokenizer unigram --subword-vocab-size 28 --max-updates 0").ok()
    return folder


@pytest.mark.parametrize("name", ["learnt", "learnt_bpe", "learnt_char", "untrained"])
def test_constraints_appear_and_avoided_phrases_do_not(request, name):
    translator = s2s.Translator(request.getfixturevalue(name))

    @given(SOURCES, PHRASES, PHRASES, OPTIONS)
    def check(source, constraints, avoid, options):
        (result,) = translator.translate([{"text": source, "constraints": constraints, "avoid": avoid}], **options)
        if any(holds(constraint, phrase) for constraint in constraints for phrase in avoid):
            assert "avoided phrase" in result.error and not result.text
            return
        assert result.text and result.error is None
        scores = translator.score([source] * len(result.alternatives), [f.tokens for f in result.alternatives])
        for found, score in zip(result.alternatives, scores, strict=True):
            assert all(holds(found.text, phrase) for phrase in constraints)
            assert not any(holds(found.text, phrase) for phrase in avoid)
            assert (
                not found.finished or "max_input_len" in options or found.score == pytest.approx(score.score, abs=1e-4)
            )

    check()


@pytest.mark.parametrize("name", ["learnt", "learnt_bpe"])
@pytest.mark.parametrize("beam_size", [1, 5])
def test_rules_that_the_best_output_meets_anyway_change_nothing(request, name, beam_size):
    translator, source = s2s.Translator(request.getfixturevalue(name)), "one two three four"
    rules = [{}, {"constraints": ["drei vier", "zwei"]}, {"avoid": ["zehn", "ein", "wei", "eins drei"]}]
    results = translator.translate([{"text": source} | rule for rule in rules], beam_size=beam_size)
    assert [result.text for result in results] == ["eins zwei drei vier"] * 3


def test_a_split_line_meets_its_rules_too(learnt):
    rules = [{"constraints": ["sechs", "zwei drei"]}, {"constraints": ["zehn"]}, {"avoid": ["zwei drei"]}]
    lines = [{"text": "one two three four five six"} | rule for rule in rules]
    met, forced, avoided = s2s.Translator(learnt).translate(lines, max_input_len=3)
    assert met.text == "eins zwei drei vier fünf sechs"
    assert forced.tokens.count("zehn") == 1 and avoided.text and not holds(avoided.text, "zwei drei")


def test_in_a_model_of_single_words_phrases_are_parts_of_the_word(tmp_path, out):
    pairs = [("abc", "xyz"), ("cab", "zxy")] * 5
    train(write_corpus(tmp_path, pairs, pairs), out, "--tokenizer char --max-updates 60").ok()
    first, second = s2s.Translator(out).translate(
        [{"text": "abc", "constraints": ["zz"]}, {"text": "abc", "avoid": ["yz"]}]
    )
    assert "zz" in first.text and " " not in first.text and second.text and "yz" not in second.text


def test_an_impossible_constraint_spoils_its_own_line_only(learnt, tmp_path):
    lines = ['{"text": "one two", "constraints": ["%s"]}' % phrase for phrase in ("elf", "zwei", "eins")]  # noqa: UP031
    avoided = write_lines(tmp_path / "avoid", ["", "eins", "not in the vocabulary"])
    result = run("translate", "-m", learnt, "--json-input --quiet --avoid-list", avoided, stdin="\n".join(lines))
    assert result.lines[0] == result.lines[2] == "" and "zwei" in result.lines[1] and "eins" not in result.lines[1]
    assert "Line 1 is left empty: the constraint 'elf'" in result.err and "Line 3 " in result.err
    (cramped,) = s2s.Translator(learnt).translate(
        [{"text": "one", "constraints": ["eins zwei drei"]}], max_output_length=2
    )
    assert "longer output" in cramped.error
