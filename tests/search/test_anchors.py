"""`<s>` and `</s>` in constraints and avoided phrases."""

import pytest

import s2s
from tests.helpers import run, save_model, tiny_model, write_lines

SOURCE = "one two three"


@pytest.fixture(params=["learnt", "learnt_bpe", "learnt_char"])
def translator(request):
    return s2s.Translator(request.getfixturevalue(request.param))


@pytest.mark.parametrize("options", [{"beam_size": 1}, {"beam_size": 5}, {"sample": True, "seed": 1}], ids=str)
def test_anchors(translator, options):
    def words(**phrases):
        (result,) = translator.translate([{"text": SOURCE, **phrases}], **options)
        assert result.text and not result.error
        return result.text.split()

    assert words(constraints=["<s> neun acht"])[:2] == ["neun", "acht"]
    assert words(constraints=["neun acht </s>"])[-2:] == ["neun", "acht"]
    assert words(constraints=["<s> zehn zwei zehn </s>", "zwei"]) == ["zehn", "zwei", "zehn"]
    found = words(constraints=["sechs </s>", "vier", "<s> sieben"])
    assert (found[0], found[-1], "vier" in found) == ("sieben", "sechs", True)

    usual = words()
    assert words(avoid=[f"<s> {usual[0]}"])[0] != usual[0]
    assert words(avoid=[f"{usual[-1]} </s>"])[-1] != usual[-1]
    assert words(avoid=[f"<s> {' '.join(usual)} </s>"]) != usual


def test_an_anchored_phrase_is_free_elsewhere(learnt, tmp_path):
    avoided = write_lines(tmp_path / "avoid", ["<s> zwei", "zwei </s>", "<s>"])
    assert run("translate", "-m", learnt, "--avoid-list", avoided, stdin=SOURCE).lines == ["eins zwei drei"]
    line = {"text": SOURCE, "constraints": ["zwei"], "avoid": ["<s> zwei"]}
    assert s2s.Translator(learnt).translate([line])[0].text == "eins zwei drei"


def test_a_forced_output_scores_what_score_gives_it(learnt):
    translator = s2s.Translator(learnt)
    (forced,) = translator.translate([{"text": SOURCE, "constraints": ["<s> eins acht </s>"]}], beam_size=1)
    assert forced.score == pytest.approx(translator.score([SOURCE], ["eins acht"])[0].score, abs=1e-4)


def test_anchors_hold_for_a_whole_line_that_is_split(learnt):
    line = {"text": f"{SOURCE} four", "constraints": ["<s> neun", "acht </s>"]}
    words = s2s.Translator(learnt).translate([line], max_input_len=3)[0].text.split()
    assert (words[0], words[-1]) == ("neun", "acht")


def test_contrary_anchors_are_an_error(learnt):
    for phrases in ({"constraints": ["<s> eins", "<s> zwei"]}, {"constraints": ["<s> eins"], "avoid": ["<s> eins"]}):
        assert s2s.Translator(learnt).translate([{"text": SOURCE, **phrases}])[0].error


def test_a_model_with_the_literal_word_takes_it_as_a_word(tmp_path):
    model = save_model(tiny_model(tokens=["a", "b", " <s>"]), tmp_path / "model")
    (result,) = s2s.Translator(model).translate([{"text": "a b", "constraints": ["<s> a"]}])
    assert "<s> a" in result.text
