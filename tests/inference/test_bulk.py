"""The fast path around the search gives the results and the log of the general way."""

import dataclasses
import logging
import math
import pickle
import random

import numpy as np
import pytest

from s2s.backends.reference import Backend
from s2s.config.data import TextConfig
from s2s.config.search import SearchConfig
from s2s.data.tokenizers import learn_subwords, plain_tokenizer
from s2s.data.vocab import EOS
from s2s.errors import InputError
from s2s.inference import bulk, translation
from s2s.inference.ensemble import Ensemble
from s2s.inference.notes import NoteLog
from s2s.inference.results import Hypothesis, Request, Translation, only_output
from s2s.inference.translation import TranslationPipeline
from s2s.lexicons.file import encode_lexicon
from s2s.model.description import Model
from tests.helpers import tiny_model

WORDS = ["a", "b", "cab", "dé", "."]
ODD = ["A", "CAB", "z", "de\u0301", "a\u200bb", "\u200b", "\t", "\n", "\0", "\xa0", "", "<unk>", "</s>", "▁", "▅"]
OPTIONS = {
    "beam_size": [1, 3],
    "batch_size": [1, 4, 64],
    "max_input_len": [None, 9],
    "max_output_length": [None, 6],
    "allow_tabs": [False, True],
    "brevity_penalty_type": ["none", "constant"],
}


def text_model(kind, seed, **text):
    """It has learnt from single sentences."""
    line = " ".join(WORDS)
    tokenizer = learn_subwords(kind, [line] * 5, 16) if kind == "bpe" else plain_tokenizer(kind)
    model = tiny_model(seed, sorted({*tokenizer.split(line), *tokenizer.inventory()}), spread=0.7)
    description, network = model.description, model.network
    config = TextConfig.build({"tokenizer": kind} | text)
    codec = dataclasses.replace(
        description.codec, config=config, source_tokenizer=tokenizer, target_tokenizer=tokenizer
    )
    lengths = dataclasses.replace(description.lengths, several_sentences=0.0)
    network.output.bias.data[EOS] += 4 - seed % 3
    return Model(dataclasses.replace(description, codec=codec, lengths=lengths), network)


def random_request(rng):
    text = " ".join(rng.choices(rng.choice([WORDS, WORDS * 3 + ODD]), k=rng.randrange(8)))
    more = [{"avoid": ("a",)}, {"constraints": ("b",)}, {"features": "V"}, {"extra": {"restrict_lexicon": "x"}}]
    return Request(text, **rng.choice([{}] * 12 + more))


def outcome(pipeline, requests, caplog):
    caplog.clear()
    done = []
    with caplog.at_level(logging.INFO), NoteLog() as log:
        results = list(pipeline.translate(requests, range(7, 7 + len(requests)), log=log, advance=done.append))
    assert sum(done) in (0, len(requests))
    scores = [number for each in results for number in (each.score, each.logprob)]
    texts = [[hypothesis.text for hypothesis in each.alternatives] for each in results]
    return (
        scores,
        texts,
        [dataclasses.replace(r, score=0, logprob=0, alternatives=()) for r in results],
        caplog.messages,
    )


@pytest.mark.parametrize("kind", ["word", "char", "bpe"])
@pytest.mark.parametrize("seed", range(6))
def test_both_ways_agree(kind, seed, caplog, monkeypatch, tmp_path):
    rng = random.Random(f"{kind}{seed}")
    model = text_model(kind, seed, lowercase=seed % 2 == 0, unicode_normalization=rng.choice(["nfc", "none"]))
    options = {name: rng.choice(values) for name, values in OPTIONS.items()}
    if seed % 3 == 0:
        size = len(model.description.codec.target_vocab)
        table = np.random.default_rng(seed).integers(EOS + 1, size, (size, 2), np.int32)
        (tmp_path / "lexicon").write_bytes(encode_lexicon(table, model.description))
        options["restrict_lexicon"] = [f"{'x:' * (seed % 2)}{tmp_path / 'lexicon'}"]
    fast, general = (TranslationPipeline(Ensemble([model], Backend()), SearchConfig.build(options)) for _ in range(2))
    general.takes_bulk = False
    written = []
    monkeypatch.setattr(bulk, "only_output", lambda *given: written.append(1) or only_output(*given))
    monkeypatch.setattr(translation, "_LINES_AT_ONCE", 16)
    for count in (40, 0, 1, 17):
        requests = [random_request(rng) for _ in range(count)]
        (scores, *rest), (expected_scores, *expected) = (outcome(way, requests, caplog) for way in (fast, general))
        assert rest == expected
        assert scores == pytest.approx(expected_scores, abs=1e-4)
    assert written


def test_a_model_without_finite_probabilities_is_refused_by_line():
    model = tiny_model()
    model.network.output.bias.data[:] = math.nan
    pipeline = TranslationPipeline(Ensemble([model], Backend()), SearchConfig.build({}))
    with pytest.raises(InputError, match="line 2: the model gives no finite probabilities"):
        list(pipeline.translate([Request(""), Request("a b")]))


def test_a_quickly_made_result_is_like_any_other():
    output = "a b", ("a", "b"), 1.5, -3.0
    quick = only_output(*output, ("z",), ("z",), ("A warning.",))
    usual = Translation(*output, True, None, ("z",), (Hypothesis(*output, True, None),), None, ("z",), ("A warning.",))
    assert list(vars(quick).items()) == list(vars(usual).items())
    assert vars(quick.alternatives[0]) == vars(usual.alternatives[0])
    assert pickle.loads(pickle.dumps(quick)) == usual and hash(quick) == hash(usual)
    with pytest.raises(dataclasses.FrozenInstanceError):
        quick.text = ""


def test_what_is_supported():
    def takes_bulk(*models, attention=False, **options):
        return TranslationPipeline(Ensemble(models, Backend()), SearchConfig.build(options), attention).takes_bulk

    model = tiny_model()
    assert takes_bulk(model) and takes_bulk(model, fast=True, beam_size=1)
    assert not takes_bulk(model, model)
    for kind in ({"copy": True}, {"tags": "V"}, {"vector_size": 3}, {"factors": 1, "source_factors_num_embed": [2]}):
        assert not takes_bulk(tiny_model(**kind))
    for options in ({"attention": True}, {"nbest_size": 2}, {"sample": 0}, {"protect_pattern": ["x"]}):
        assert not takes_bulk(model, **options)
