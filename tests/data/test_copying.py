"""Copy ids of training batches, against those that search and scoring work out from the text."""

import random
from dataclasses import replace

import numpy as np
import pytest

from s2s.config.data import CorpusConfig, TextConfig, VocabConfig
from s2s.data.batches import make_batch
from s2s.data.copying import ExtendedVocabulary, copy_ids, copy_table
from s2s.data.prepare.folder import load_prepared, save_prepared
from s2s.data.vocab import EOS, PAD, UNK
from tests.helpers import training_data, write_lines

KINDS = ("word", "char", "bpe")


def pairs():
    rng = random.Random(0)
    words = [*"abcdefgh", "ab", "Cd", "é", "<unk>", "<s>", "λόγος"]
    sources = [rng.choices(words, k=rng.randint(1, 6)) for _ in range(40)]
    return [(" ".join(s), " ".join(rng.choices([*s, "x", "λ"], k=rng.randint(1, 6)))) for s in sources]


def built(tmp_path, tokenizer="word", num_words=0):
    corpus = CorpusConfig.build({"pairs": write_lines(tmp_path / "p.tsv", map("\t".join, pairs()))})
    vocab = VocabConfig.build({"num_words": num_words, "subword_vocab_size": 36})
    data = training_data(corpus, TextConfig.build({"tokenizer": tokenizer}), vocab)
    save_prepared(tmp_path / "prepared", data)
    data = load_prepared(tmp_path / "prepared")
    return replace(data.corpus, copying=copy_table(data.codec)), data.codec


def targets(batch):
    labels = np.full(batch.inputs.numel(), PAD)
    labels[batch.positions] = batch.labels
    return labels.reshape(batch.inputs.shape)


@pytest.mark.parametrize("num_words", ["0", "5:9", "9:4"])
@pytest.mark.parametrize("tokenizer", [f"{source}:{target}" for source in KINDS for target in KINDS])
def test_a_batch_has_the_ids_that_the_text_gives(tmp_path, tokenizer, num_words):
    corpus, codec = built(tmp_path, tokenizer, num_words)
    rows = np.arange(len(corpus))[::-1]
    batch = make_batch(corpus, rows, True)
    for column, row in enumerate(rows):
        source, target = pairs()[row]
        (tokens,) = codec.source_tokens(source)
        vocab = ExtendedVocabulary(codec, tokens)
        labels = [*vocab.encode(codec.target_tokens(target)), EOS]
        assert batch.source.copy_ids[: len(tokens) + 1, column].tolist() == [*copy_ids(codec, tokens, vocab), EOS]
        assert targets(batch)[: len(labels), column].tolist() == labels


def test_a_lacking_token_has_the_id_of_its_first_place(tmp_path):
    _, codec = built(tmp_path)
    source, size = ["Zoë", "a", "<unk>", "1543", "Zoë"], len(codec.target_vocab)
    vocab = ExtendedVocabulary(codec, source)
    assert copy_ids(codec, source, vocab) == [size, *codec.target_vocab.encode("a"), PAD, size + 3, size]
    assert vocab.decode([size + 3, size, UNK]) == ["1543", "Zoë", "<unk>"]
    assert vocab.lacking(["Zoë", "zoë"]) == ["zoë"] and codec.target_vocab.lacking(["Zoë"]) == ["Zoë"]


def test_hidden_tokens_are_the_same_on_both_sides_whatever_the_batch(tmp_path):
    corpus, codec = built(tmp_path, "char")
    rows, size = np.arange(len(corpus)), len(codec.target_vocab)
    plain, hidden = make_batch(corpus, rows, True), make_batch(corpus, rows, True, 0.5, 7)
    assert 3 < (hidden.source.tokens == UNK).any(0).sum() < 25
    for row in rows:
        copies = plain.source.copy_ids[:, row].tolist()
        restored = [copies[k - size] if k >= size else k for k in targets(hidden)[:, row]]
        assert restored == targets(plain)[:, row].tolist()
        assert [copies[k - size] if k >= size else k for k in hidden.source.copy_ids[:, row].tolist()] == copies
        alone = make_batch(corpus, rows[row : row + 1], True, 0.5, 7)
        assert alone.source.tokens[:, 0].tolist() == hidden.source.tokens[: len(alone.source.tokens), row].tolist()
    assert not hidden.source.tokens.equal(make_batch(corpus, rows, True, 0.5, 8).source.tokens)
