"""No text vanishes, a probability means what it says, and what is written can be read by its tools."""

import csv
import itertools
import json
import math
import re

import openpyxl
import pytest

import s2s
from s2s.cli import tables
from s2s.config.data import TextConfig
from s2s.data.codec import Codec
from s2s.data.vocab import SPECIALS, Vocabulary
from s2s.export.runtime import OnnxTranslator
from s2s.inference.best_choices import best_choices
from s2s.text.profile import Profile
from s2s.text.spelling import Speller
from s2s.text.tokenizers import CharTokenizer
from tests.conftest import LEARN
from tests.data.formats.writers import conllu, save
from tests.helpers import (
    finish,
    inflected_rows,
    lines_of,
    pronounced_rows,
    run,
    start,
    toy_pairs,
    train,
    write_corpus,
    write_lines,
    write_rows,
)

BRIEFLY = (
    "--family transducer --transducer-num-embed 16 --transducer-num-hidden 16 --transducer-num-joint 32 --workers 1 "
    "--initial-learning-rate 0.02 --learning-rate-warmup 5 --learning-rate-decay-length 150"
)


def in_cyrillic(text):
    return text.translate(str.maketrans("aeicstn", "аеицстн"))


@pytest.fixture(scope="module")
def transliterator(trained_once):
    def fill(model):
        rows = [(word, in_cyrillic(word)) for word, _ in pronounced_rows(200, 1)]
        rows.append(("st.ann", "станн"))  # too few to learn from
        run("train", write_rows(model.parent / "train.tsv", rows), "-o", model, BRIEFLY).ok()

    return trained_once("transliterator", fill)


LINES = ["tina-stan", "stein, anita", "is it tea?", "12 cats", "tina 東京 (nice)", "tin'a", "cat42s", "1789", "tinλa"]
LINES += ["tina. stan...", "nice™"]


def test_a_model_that_writes_letters_keeps_what_it_cannot_read(transliterator, tmp_path):
    results = s2s.Translator(transliterator).translate(LINES)
    assert [result.text for result in results] == list(map(in_cyrillic, LINES))
    assert results[0].probability > 0.5 and results[4].probability is None and "東京" in results[4].warnings[0]
    run("export", "-m", transliterator, "-o", tmp_path / "m.onnx").ok()
    exported = OnnxTranslator(tmp_path / "m.onnx").translate([*LINES, "tinа"])  # the last letter is Cyrillic
    assert [output.text for output in exported] == [*map(in_cyrillic, LINES), "тина"]
    assert exported[4].probability is None


def test_a_model_that_copies_leaves_a_number_beside_a_word(inflector):
    assert run("translate", "-m", inflector, stdin="walk 2\tV;PST").lines == ["walked 2"]


@pytest.mark.parametrize(
    ("alphabet", "form", "typed", "read"),
    [
        ("șsai", "nfc", "Şaşi", "șași"),
        ("s\u0326ai", "nfd", "şa", "s\u0326a"),
        ("کتابی", "nfc", "كتابي", "کتابی"),
        ("catop", "nfc", "cаt", "cat"),  # with a Cyrillic а
        ("catop", "nfc", "сор", "сор"),  # all Cyrillic, so it is another word
        ("catlo", "nfc", "c1a0", "c1a0"),
    ],
)
def test_a_lacking_letter_is_read_as_one_that_looks_the_same(alphabet, form, typed, read):
    vocab = Vocabulary([*SPECIALS, *alphabet])
    config = TextConfig(tokenizer=("char", "char"), unicode_normalization=(form, "nfc"))
    codec = Codec(config, CharTokenizer(), CharTokenizer(), (vocab,), vocab)
    assert Speller([codec.text_model(False, Profile(unit="words"))]).read(typed) == read


@pytest.mark.parametrize("line", ["test2test", "test++", "test66", "testкот", "test#", "test 1789"])
def test_an_answer_for_part_of_a_line_is_not_known(lexicon_model, line):
    (result,) = s2s.Translator(lexicon_model).translate([line])
    assert result.text.startswith("T E S T")
    assert (result.probability, result.answered_by, result.is_partial) == (None, "model", True)


def test_punctuation_and_case_leave_an_answer_whole(lexicon_model):
    results = s2s.Translator(lexicon_model).translate(["Test", "TEST", "“test”,"])
    assert {(result.text, result.probability, result.answered_by) for result in results} == {("T E S T", 1, "table")}
    assert not results[0].warnings and not results[1].warnings


def test_a_narrow_beam_has_no_probability(lexicon_model, tmp_path):
    assert s2s.Translator(lexicon_model).translate(["tecina"], beam_size=1)[0].probability is None
    run("export", "-m", lexicon_model, "--beam-size 1 -o", tmp_path / "m.onnx").ok()
    assert OnnxTranslator(tmp_path / "m.onnx").translate(["tecina"])[0].probability is None


def test_all_choices_come_in_order():
    costs = [[0, 1, 5], [2], [0.5, 0.7, 3, 3.1], [1, 1.05]]
    every = itertools.product(*(range(len(own)) for own in costs))
    assert list(map(tuple, best_choices(costs))) == sorted(every, key=lambda ks: sum(map(list.__getitem__, costs, ks)))


def test_the_nbest_list_of_several_words_is_the_best(lexicon_model):
    translator = s2s.Translator(lexicon_model)
    words = ["tecina", "test", "sancie"]
    *alone, together = translator.translate([*words, " ".join(words)], nbest_size=5)
    combinations = itertools.product(*(result.alternatives for result in alone))
    best = sorted((math.prod(part.probability for part in parts) for parts in combinations), reverse=True)
    assert [other.probability for other in together.alternatives] == pytest.approx(best[:5], rel=1e-3)
    assert "T I S" in together.alternatives[1].text


def test_a_long_nbest_list_widens_the_beam_and_gets_a_column_each(lexicon_model, tmp_path):
    (line,) = run("translate", "-m", lexicon_model, "--nbest-size 10", stdin="tecina").lines
    run("translate", "-m", lexicon_model, "--nbest-size 10 -o", tmp_path / "best.xlsx", stdin="tecina").ok()
    header, row = openpyxl.load_workbook(tmp_path / "best.xlsx").active.values
    assert list(row[1::2]) == json.loads(line)["translations"] and header[-2] == "output 10"


def test_capitals_and_title_case_are_read_as_usual_and_restored(tmp_path, out):
    def sentences(count, seed):
        return [(source.capitalize(), target.capitalize()) for source, target in toy_pairs(count, seed)]

    train(write_corpus(tmp_path / "data", sentences(1500, 1), sentences(30, 2)), out, LEARN).ok()
    lines = ["One two five", "ONE TWO FIVE", "One Two Five", "ONE <b>TWO</b> FIVE"]
    expected = ["Eins zwei fünf", "EINS ZWEI FÜNF", "Eins Zwei Fünf", "EINS <b>ZWEI</b> FÜNF"]
    result = run("translate", "-m", out, stdin="\n".join(lines))
    assert result.lines == expected and not result.warnings


def test_every_token_of_a_treebank_gets_a_lemma(inflector, tmp_path, out):
    lemmas = [lemma for lemma, _, _ in inflected_rows(150, 1)]
    rows = [(lemma + end, lemma, tags) for lemma in lemmas for end, tags in (("ot", "NOUN"), ("unk", "VERB"))]
    run("train", save(tmp_path / "a.conllu", conllu(rows)), "-o", out, BRIEFLY).ok()
    tokens = [("milaot", "_", "_"), ("milaunk", "_", "INTJ"), ("😀", "_", "SYM")]
    written = run("translate", "-m", out, stdin=conllu(tokens)).lines
    assert [line.split("\t")[2] for line in written[1:4]] == ["mila", "mila", "😀"]
    # A model that needs its tags leaves a lemma that is there, and otherwise repeats the form.
    written = run("translate", "-m", inflector, stdin=conllu([("walk", "old", "X"), ("walk", "_", "X")])).lines
    assert [line.split("\t")[2] for line in written[1:3]] == ["old", "walk"]


WORD_LIST = "sat nice\nsat_nice\n<s>\n</s>\n<eps>\n#0\ntest\nsat\ntest(2)\ntest4\n\n"


def written_lexicon(model, kind):
    return run("translate", "-m", model, "--output-type", kind, stdin=WORD_LIST).lines


@pytest.mark.parametrize(
    ("kind", "words"), [("mfa", {"sat", "nice", "sat_nice", "test"}), ("kaldi", {"sat_nice", "test", "sat"})]
)
def test_a_lexicon_follows_its_tools_rules(lexicon_model, kind, words):
    entries = [line.split() for line in written_lexicon(lexicon_model, kind)]
    assert {entry[0] for entry in entries} == words
    assert len({(word, *phones) for word, _, *phones in entries}) == len(entries)
    assert all(0.01 <= float(weight) <= 1 and set(phones) <= set("AEIKSTN") for _, weight, *phones in entries)
    assert {word for word, weight, *_ in entries if weight == "1.0"} == words


def test_pocketsphinx_loads_a_written_lexicon(lexicon_model, tmp_path):
    pocketsphinx = pytest.importorskip("pocketsphinx")
    english = {"A": "AA", "E": "EH", "I": "IY"}  # the phones of its acoustic model
    lines = [re.sub(r"\b[AEI]\b", lambda m: english[m[0]], line) for line in written_lexicon(lexicon_model, "cmudict")]
    decoder = pocketsphinx.Decoder(dict=str(write_lines(tmp_path / "a.dict", lines)), lm=None, loglevel="FATAL")
    entries = dict(line.split("  ") for line in lines)
    assert {word: decoder.lookup_word(word) for word in entries} == entries and "test(2)" in entries


def test_unspaced_outputs_make_no_lexicon(transliterator):
    run("translate", "-m", transliterator, "--output-type mfa", stdin="tina").refused("spaces between them")


CELLS = ["=1+1", '"quote', "a_x0041_b", "x\uffffy\x01", "-ing", "@me, too", "-3.5", "007", "<r>a</r>"]


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.xlsx"])
def test_a_written_table_holds_only_text_and_reads_back(tmp_path, name):
    path, rows = tmp_path / name, list(zip(CELLS, reversed(CELLS), strict=True))
    with tables.open_table_output(str(path)) as write:
        write([("source", "target"), *rows])
    assert [(row.source.strip(), row.targets[0].strip()) for row in s2s.read_pairs(path)] == rows
    if name != "a.xlsx":
        cells = list(csv.reader(lines_of(path), delimiter="," if name == "a.csv" else "\t"))
        assert [row[0] for row in cells[1:]] == [f" {x}" if x[0] in "=@" or x == "-ing" else x for x in CELLS]


def test_audit_writes_through_the_table_writer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = write_rows(tmp_path / "a.tsv", [*pronounced_rows(20, 1), ("=1+1", "T"), ('"quote', "K")])
    run("audit", path, "--folds 2 --max-updates 1 -o", tmp_path / "suspects.xlsx").ok()
    sources = {row[1].value: row[1].data_type for row in openpyxl.load_workbook(tmp_path / "suspects.xlsx").active}
    assert sources["=1+1"] == sources['"quote'] == "s" and len(sources) == 23


@pytest.mark.parametrize("name", ["out.txt", "out.xlsx"])
def test_a_full_disk_costs_no_older_file(learnt, tmp_path, name):
    resource = pytest.importorskip("resource")
    older, source = save(tmp_path / name, "older"), write_lines(tmp_path / "in", ["one two three"] * 300)
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))}
    result = finish(start("translate", "-m", learnt, "--no-logfile -i", source, "-o", older, **limit))
    result.refused(name, status=4)
    assert older.read_text() == "older" and {path.name for path in tmp_path.iterdir()} == {name, "in"}
