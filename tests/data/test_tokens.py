import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.config.data import TextConfig
from s2s.data.codec import Codec
from s2s.data.subwords import learn_subwords
from s2s.data.text import clean
from s2s.data.vocab import SPECIALS, UNK, Vocabulary
from s2s.errors import InputError
from s2s.text.notes import listing
from s2s.text.tokenizers import plain_tokenizer

AWKWARD = [
    "▁",
    "▅",
    "<s>",
    "</s>",
    "<pad>",
    "<unk>",
    " ",
    "\xa0",
    "\u200c",
    "…",
    "²",
    "，",
    "\ufffd",
    "@@",
    "\0",
    "the",
]
TEXT = st.lists(st.one_of(st.sampled_from(AWKWARD), st.characters(codec="utf-8")), max_size=15).map("".join)
LEARNT = ["the cat sat on the mat", "a <unk> </s> ▁ ▅ <pad> b", "中文…"]
TOKENIZERS = {kind: plain_tokenizer(kind) for kind in ("word", "char")}
TOKENIZERS |= {kind: learn_subwords(kind, LEARNT, 8000) for kind in ("bpe", "unigram")}


@pytest.mark.parametrize("kind", TOKENIZERS)
@given(TEXT)
def test_cleaned_text_survives_a_round_trip(kind, raw):
    text, tokenizer = clean(raw, TextConfig(), 0), TOKENIZERS[kind]
    tokens = tokenizer.split(text)
    assert tokenizer.join(tokens) == text
    assert len(set(tokenizer.word_indices(tokens))) == len(text.split())


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_subwords_cover_all_that_they_were_learnt_from(kind):
    tokenizer = TOKENIZERS[kind]
    assert {token for line in LEARNT for token in tokenizer.split(line)} <= set(tokenizer.inventory())
    assert learn_subwords(kind, LEARNT, 8000).model == tokenizer.model
    assert "中" in learn_subwords(kind, ["中文" * 3000], 50).inventory()


def test_too_few_subwords_for_the_alphabet():
    with pytest.raises(InputError, match="--subword-vocab-size 6 .* at least 13"):
        learn_subwords("bpe", ["abcdefgh"], 6)


def test_char_keeps_inner_spaces_only():
    assert TOKENIZERS["char"].split(clean(" a \t b\xa0", TextConfig(), 0)) == ["a", "▁", "b"]


def test_long_lines_are_normalised_too():
    assert clean("e\u0301 " * 3000 + "-" * 3000, TextConfig(), 0) == "\xe9 " * 3000 + "-" * 3000


def test_cleaning():
    composed = "Caf\xe9"
    decomposed = unicodedata.normalize("NFD", composed)
    for form, expected in (("nfc", [composed] * 2), ("nfd", [decomposed] * 2), ("none", [composed, decomposed])):
        assert [
            clean(text, TextConfig(unicode_normalization=("nfc", form)), 1) for text in (composed, decomposed)
        ] == expected
    assert clean("A\xa0\u3000B\rC\0D", TextConfig(lowercase=True), 0) == "a b c d"
    assert clean(" \u200b ", TextConfig(), 0) == ""


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_every_piece_gets_its_words_factor(kind):
    tokenizer = TOKENIZERS[kind]
    codec = Codec(TextConfig(), tokenizer, tokenizer, (), Vocabulary(SPECIALS))
    tokens, factors = codec.source_tokens("the mats sat", ["D N V"])
    assert tokenizer.join([token for token, factor in zip(tokens, factors, strict=True) if factor == "N"]) == "mats"


def test_vocabulary_order_and_limits_are_sockeyes():
    counts = {"a": 2, "b": 2, "c": 5, "d": 1}
    assert Vocabulary.build(counts).entries == [*SPECIALS, "c", "b", "a", "d"]
    assert Vocabulary.build(counts, most=2).entries[4:] == ["c", "b"]
    assert Vocabulary.build(counts, min_count=2).entries[4:] == ["c", "b", "a"]
    assert len(set(Vocabulary.build(counts | {"<pad10>": 1}, multiple=6).entries)) == 12


def test_literal_markers_are_ordinary_words_even_after_saving(tmp_path):
    tokens = ["a", "</s>", "<s>", "<pad>"]
    built = Vocabulary.build(dict.fromkeys([*tokens, "<unk>"], 1))
    (tmp_path / "v").write_bytes(built.to_json())
    vocab = Vocabulary.load(tmp_path / "v")
    assert vocab == built and len(vocab) == 8
    assert min(vocab.encode(tokens)) >= 4 and vocab.decode(vocab.encode(tokens)) == tokens
    assert Vocabulary([*SPECIALS, "a"]).encode(SPECIALS) == [UNK] * 4


@pytest.mark.parametrize(
    "content",
    ["[1]", "{", json.dumps({"a": 0}), json.dumps(dict.fromkeys(SPECIALS, 0)), '{"a": "0"}', "[" * 100_000],
    ids=lambda content: content[:12],
)
def test_a_bad_vocabulary_file_is_named(tmp_path, content):
    (tmp_path / "v.json").write_text(content)
    with pytest.raises(InputError, match="v.json"):
        Vocabulary.load(tmp_path / "v.json")


def test_a_message_names_the_characters_that_were_typed():
    assert listing(plain_tokenizer("char").split("▁ ▅")) == "'▁' (U+2581), a space, '▅' (U+2585)"
