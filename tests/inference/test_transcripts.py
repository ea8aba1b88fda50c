"""From running text to a lexicon, and to phones with word boundaries."""

import pytest

import s2s
from s2s.inference.transcripts import words_of
from tests.helpers import run, write_lines, write_rows

TEXT = ["Test the “cent”, [laughter] test—stint...", "The cent costs 1789 <unk> (cat)."]


def headwords(done):
    return list(dict.fromkeys(line.split()[0] for line in done.lines))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Well--it's a well-known 'fact', isn’t it?", "Well it's a well-known fact isn’t it"),
        ("get 'em, etc. and cat. U.S.A.", "get 'em etc. and cat U.S.A"),
        ("cats and/or [door slams] dogs", "cats and or dogs"),
        ("हिन्दी भाषा। «oui»", "हिन्दी भाषा oui"),
    ],
)
def test_words_lose_only_the_marks_around_them(line, words):
    assert list(words_of(line, {"'em", "etc.", "cat.", "cat"}.__contains__)) == words.split()


@pytest.mark.parametrize("kind", ["mfa", "kaldi"])
def test_each_word_of_running_text_gets_its_entries_once(kind, lexicon_model, tmp_path):
    path = write_lines(tmp_path / "talk.txt", [line.replace("he", "e").replace("os", "as") for line in TEXT])
    done = run("translate", "-m", lexicon_model, "-i", path, "--output-type", kind)
    assert headwords(done) == ["test", "te", "cent", "stint", "casts", "cat"] and len(set(done.lines)) == len(
        done.lines
    )
    assert [line.split(None, 2)[2] for line in done.lines[:2]] == ["T E S T", "T I S"]


@pytest.mark.parametrize(
    ("text", "expected"), [("CAT SAT <unk> TEN\n", "CAT SAT TEN"), ("Cat.\nSat, ten!\n", "cat sat ten")]
)
def test_capitals_and_short_sentences(text, expected, lexicon_model):
    assert headwords(run("translate", "-m", lexicon_model, "--output-type kaldi", stdin=text)) == expected.split()


def test_a_list_of_phrases_stays_one_unless_told(lexicon_model):
    for flag, expected in (("", ["test_cent"]), ("--running-text", ["test", "cent"])):
        assert (
            headwords(run("translate", "-m", lexicon_model, "--output-type kaldi", flag, stdin="test cent\n"))
            == expected
        )


def test_a_folder_and_only_its_new_words(lexicon_model, tmp_path):
    corpus = tmp_path / "corpus"
    (corpus / "ann").mkdir(parents=True)
    write_lines(corpus / "1.lab", ["TEST CENT"])
    write_lines(corpus / "ann/2.TXT", ["", "Cent, stint-test 1789 nats"])
    write_lines(corpus / "._1.lab", ["cats"])
    (corpus / "1.wav").write_bytes(b"\xff\0")
    flags = "-m", lexicon_model, "-i", corpus, "--output-type mfa"
    done = run("translate", *flags)
    assert headwords(done) == ["test", "cent", "stint-test", "nats"] and f"line 2 of {corpus}/ann/2.TXT" in done.err
    dictionary = write_rows(tmp_path / "own.tsv", [("nats", "N A T S")])
    assert headwords(run("translate", *flags, "--new-words --dictionary", dictionary)) == ["cent", "stint-test"]
    run("translate", *flags, "-o", corpus / "1.lab").refused("one of the transcripts")
    run("translate", *flags, "--new-words --no-known-words").refused("--dictionary")
    run("translate", *flags[:4]).refused("is a folder", "--output-type")


def test_a_folder_without_text_is_refused(lexicon_model, tmp_path):
    flags = "-m", lexicon_model, "-i", tmp_path, "--output-type mfa"
    run("translate", *flags).refused(tmp_path, "no .txt or .lab file")
    write_lines(tmp_path / "1.lab", [" "])
    run("translate", *flags).refused(tmp_path, "no text")
    run("translate", "-m", lexicon_model, "--new-words").refused("--output-type")


def test_a_pronounced_sentence_shows_its_word_boundaries(lexicon_model, learnt):
    (result,) = s2s.Translator(lexicon_model).translate(["Test, cent-stint—test [noise]."], word_separator="|")
    assert result.text == "T E S T | S E N T N A I | T E S T"
    run("translate", "-m", learnt, "--word-separator |", stdin="one\n").refused("--word-separator")
