"""Building, storing and inspecting lexicons."""

import dataclasses
import itertools
import math
import shutil
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from s2s.checkpoint import read_description
from s2s.config.model import LengthConfig
from s2s.data.vocab import EOS, UNK
from s2s.errors import InputError
from s2s.files.names import LEXICON
from s2s.lexicon import build, ibm1
from s2s.lexicon.file import encode_lexicon, load_lexicon
from tests.helpers import (
    NUMBERS,
    child_environment,
    random_corpus,
    run,
    save_model,
    snapshot,
    tiny_model,
    toy_pairs,
    write_lines,
)

TOKENS = [*NUMBERS, *NUMBERS.values(), "ja"]
MODEL = tiny_model(tokens=TOKENS)


@pytest.fixture
def model(tmp_path):
    return save_model(MODEL, tmp_path / "model")


@pytest.fixture
def text(tmp_path):
    """Every target ends in a word that translates nothing."""
    pairs = toy_pairs(200, 1)
    source = write_lines(tmp_path / "src", [source for source, _ in pairs])
    return ["-s", source, "-t", write_lines(tmp_path / "trg", [f"{target} ja" for _, target in pairs])]


@pytest.fixture
def lexicon(model, text):
    run("lexicon", "create -m", model, text).ok()
    return model / LEXICON


def rows_of(model, path=None, k=None):
    description = read_description(model)
    table, codec = load_lexicon(path or model / LEXICON, description, k), description.codec
    assert table.dtype == np.int32
    return dict(zip(codec.source_vocabs[0].tokens, map(codec.target_vocab.decode, table), strict=True))


def test_each_row_starts_with_the_translation_and_the_end_marker_has_the_common_words(model, lexicon):
    rows = rows_of(model)
    assert {word: rows[word][0] for word in NUMBERS} == NUMBERS
    assert rows["</s>"][0] == "ja" and set(rows["</s>"]) == {"ja", *NUMBERS.values()}
    assert set(rows["eins"]) == {"<unk>"}
    assert rows_of(model, k=2) == {word: row[:2] for word, row in rows.items()}
    assert rows_of(model, k=1000) == rows


def test_with_no_end_marker_the_common_words_fill_the_other_rows(text, tmp_path):
    description = dataclasses.replace(MODEL.description, lengths=LengthConfig(source_with_eos=False))
    model = save_model(dataclasses.replace(MODEL, description=description), tmp_path / "model")
    run("lexicon", "-k 3 -m", model, text).ok()
    rows = rows_of(model)
    assert rows["<unk>"] == rows["</s>"] and rows["<unk>"][0] == "ja"
    assert rows["two"][0] == "zwei" and len(set(rows["two"])) == 3


def test_the_model_s_own_tokenizers_cut_the_text(learnt_bpe, big_toy, tmp_path):
    text = ["-s", big_toy / "train.src", "-t", big_toy / "train.trg"]
    run("lexicon", "create -k 8 -m", learnt_bpe, text, "-o", tmp_path / "lexicon").ok()
    rows, codec = rows_of(learnt_bpe, tmp_path / "lexicon"), read_description(learnt_bpe).codec
    assert any(len(codec.target_tokens(word)) > 1 for word in NUMBERS.values())
    for source, target in NUMBERS.items():
        assert set(codec.target_tokens(target)) <= set(rows[source])


def test_the_vectorised_estimate_equals_the_textbook_loops():
    corpus = random_corpus([(1, 3), (4, 2), (5, 5), (3, 1), (2, 6)])
    sources, targets = (np.split(side.ids[:, 0], side.offsets[1:-1]) for side in (corpus.source, corpus.target))
    expected = defaultdict(lambda: 1.0)
    for _ in range(ibm1.ITERATIONS):
        counts = defaultdict(float)
        for source, target in zip(sources, targets, strict=True):
            for j, f in enumerate(target):
                near = [
                    math.exp(-4 * abs((i + 0.5) / len(source) - (j + 0.5) / len(target))) for i in range(len(source))
                ]
                priors = [(EOS, 0.08), *((e, 0.92 * n / sum(near)) for e, n in zip(source, near, strict=True))]
                for e, prior in priors:
                    counts[e, f] += prior * expected[e, f] / sum(p * expected[other, f] for other, p in priors)
        expected = {(e, f): c / sum(n for (o, _), n in counts.items() if o == e) for (e, f), c in counts.items()}
    table = ibm1.translation_table(lambda: [corpus])
    pairs = zip(table.sources, table.targets, strict=True)
    assert dict(zip(pairs, table.values, strict=True)) == pytest.approx(expected)


def test_chunks_change_nothing_and_a_capped_table_keeps_the_translations(model, text, lexicon, monkeypatch):
    whole = rows_of(model, k=3)
    monkeypatch.setattr(build, "CHUNK_LINKS", 500)
    run("lexicon", "create -m", model, text).ok()
    assert all(rows_of(model, k=3)[word] == whole[word] for word in [*NUMBERS, "</s>"])
    corpus = random_corpus([(6, 6)] * 200, size=40)
    monkeypatch.setattr(ibm1, "MAX_ENTRIES", 100)
    table = ibm1.translation_table(lambda: [dataclasses.replace(corpus, target=corpus.source)] * 2)
    assert len(table.keys) == 100
    assert build.best_rows(table, 40, 1, True)[4:, 0].tolist() == list(range(4, 40))


def test_a_table_of_fast_align_s_in_any_order(model, tmp_path):
    lines = ["one\tzwei\t-3", "two\tzwei\t0", "<eps>\tja\t-1", "one\teins\t-0.1", "", "one\tnever\t0", "one\tdrei\t-9"]
    run("lexicon", "create -k 2 --model", model, "--input", write_lines(tmp_path / "table", lines)).ok()
    rows = {word: row for word, row in rows_of(model).items() if row[0] != "<unk>"}
    assert rows == {"one": ["eins", "zwei"], "two": ["zwei", "<unk>"], "</s>": ["ja", "<unk>"]}


@pytest.mark.parametrize("line", ["one eins", "one eins much", "one eins nan", "one eins 0.5"])
def test_a_bad_table_is_refused_at_its_line(model, tmp_path, line):
    table = write_lines(tmp_path / "table", ["two zwei -1", line])
    run("lexicon", "create -m", model, "-i", table).refused(f"{table}, line 2", "log-probability")


def test_inspect_prints_each_line_s_shortlist(model, lexicon):
    ids = {token: index for index, token in enumerate(TOKENS, 4)}
    assert run("lexicon", "inspect -k 1 -m", model, "-l", lexicon, stdin="two what\n\n").lines == [
        f"Input:  n=2 two({ids['two']}) what(1)",
        f"Output: n=6 <pad>(0) <unk>(1) <s>(2) </s>(3) zwei({ids['zwei']}) ja({ids['ja']})",
        "",
    ]


def test_sockeye_s_arrays_load_if_they_fit(tmp_path):
    path, table = tmp_path / "lexicon.npy", np.zeros((4 + len(TOKENS), 3), np.int64)
    table[5] = 9, 7, 0
    np.save(path, table)
    loaded = load_lexicon(path, MODEL.description)
    assert loaded.dtype == np.int32 and loaded[5].tolist() == [9, 7, UNK] and (loaded[:5] == UNK).all()
    for bad in (table[1:], table + 100, table - 1, table[0], table[:, :0], table * 1.0, table.astype(object)):
        np.save(path, bad)
        with pytest.raises(InputError, match="s2s.lexicon create"):
            load_lexicon(path, MODEL.description)


def test_another_model_s_or_a_later_lexicon_is_refused(model, lexicon, tmp_path):
    other = save_model(tiny_model(tokens=TOKENS[::-1]), tmp_path / "other")
    run("lexicon", "inspect -m", other).refused(other / LEXICON, "s2s.lexicon create")
    shutil.copy(lexicon, other)
    run("lexicon", "inspect -m", other).refused("other vocabularies", "s2s.lexicon create")
    lexicon.write_bytes(lexicon.read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    run("lexicon", "inspect -m", model).refused("version 2", "upgrade")


def test_a_cut_or_changed_byte_is_never_read_as_another_table(tmp_path):
    path, table = tmp_path / "lexicon", np.arange(4 + len(TOKENS)).clip(UNK)[:, None]
    whole = encode_lexicon(table, MODEL.description)
    for place, cut in itertools.product(range(len(whole)), (True, False)):
        path.write_bytes(whole[:place] + (b"" if cut else bytes([whole[place] ^ 4]) + whole[place + 1 :]))
        try:
            assert (load_lexicon(path, MODEL.description) == table).all() and not cut
        except InputError as error:
            assert str(path) in str(error)


def test_bad_input_is_refused_and_nothing_is_lost(model, text, lexicon, tmp_path):
    foreign, empty = write_lines(tmp_path / "foreign", ["un deux"] * 200), write_lines(tmp_path / "empty", [])
    before = snapshot(tmp_path)
    for flags, mention in [
        (["create"], "--source"),
        (["build", *text], "create or inspect"),
        (["create", *text[:2]], "--target"),
        (["create", *text, "-i", foreign], "--input"),
        (["inspect", *text], "--source"),
        (["create", *text, "-k", 0], "-k"),
        (["create", *text[:3], foreign], "100% of the target"),
        (["create", *text[:3], empty], "unequal line counts"),
        (["create", "-s", empty, "-t", empty], "no usable pairs"),
        (["create", "-i", empty], "no pair of tokens"),
        (["create", *text, "-o", model / "params.best"], "not a lexicon"),
        (["create", *text, "-o", text[1]], "not a lexicon"),
        (["create", *text, "-o", tmp_path / "no" / "lexicon"], "--output"),
        (["inspect", "-l", foreign], "not a lexicon"),
    ]:
        run("lexicon", flags, "-m", model).refused(mention)
    assert snapshot(tmp_path) == before


def test_the_reader_needs_no_torch():
    code = "import sys, s2s.lexicon.file; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=child_environment()).returncode == 0
