"""The edit transducer, and ensembles that are one model."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import s2s
from s2s.backends import Backend
from s2s.data.vocab import PAD
from s2s.model.flipping import flipped_batch
from s2s.model.interface import Predictor
from tests.backends.fused.test_backend import SHAPES, assert_backends_agree
from tests.helpers import (
    inflected_rows,
    last_params,
    random_batch,
    run,
    save_model,
    tiny_ensemble,
    tiny_model,
    write_rows,
)

FLAGS = (
    "--preset inflection --family transducer --transducer-num-hidden 24 --transducer-num-embed 16 --hallucinate 300 "
    "--transducer-num-joint 32 --initial-learning-rate 0.02 --learning-rate-warmup 10 --batch-size 150 "
    "--learning-rate-decay-length 150 --checkpoint-interval 150 --validation-split 5"
)


@pytest.mark.parametrize("copy", [False, True])
@torch.no_grad()
def test_its_steps_are_distributions_that_multiply_to_the_likelihood(copy):
    network = tiny_model(family="transducer", copy=copy, tags="XYZ").network
    predictor = network.predictor(Backend())
    for seed, lengths in enumerate(SHAPES):
        batch = random_batch(lengths, seed, network)
        target = batch.target()
        stepwise, attention = Predictor.token_logprobs(predictor, batch.source, target, True)
        whole = predictor.token_logprobs(batch.source, target, False)[0]
        is_possible = whole.amin(0) > -60
        assert_close((stepwise * (target != PAD))[:, is_possible], whole[:, is_possible], rtol=1e-4, atol=1e-4)
        assert_close(-whole[:, is_possible].sum(), network.loss(Backend(), batch).nll)
        for step, tokens in zip(predictor.force_decode(batch.source, target), target, strict=True):
            is_live = (tokens != PAD) & is_possible
            for chances in (step.logprobs.exp(), step.attention):
                assert_close(chances.sum(1)[is_live], torch.ones(int(is_live.sum())), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("copy", [False, True])
def test_an_ensembles_loss_and_gradients_equal_the_reference(copy, native):
    assert_backends_agree(tiny_ensemble(copy, tags="XYZ").network, fused=native, rtol=1e-3, atol=1e-3)


def test_flipping_twice_changes_nothing():
    batch = random_batch(SHAPES[0], 0, tiny_model(copy=True).network)
    once = flipped_batch(batch)
    assert once.source.tokens[:5, 0].tolist() == batch.source.tokens[:5, 0].flip(0).tolist()
    assert once.target()[:3, 0].tolist() == batch.target()[:3, 0].flip(0).tolist()
    assert_close(flipped_batch(once).tensors(), batch.tensors())


@pytest.mark.parametrize("make", [tiny_ensemble, lambda: tiny_model(family="transducer")], ids=["ensemble", "one"])
def test_a_wide_beam_finds_the_output_that_scores_best(make, tmp_path):
    translator = s2s.Translator(save_model(make(), tmp_path / "model"))
    outputs = [list(tokens) for size in (1, 2) for tokens in itertools.product([*"abcdefg", "<unk>"], repeat=size)]
    scores = translator.score(["a b c"] * len(outputs), outputs, attention=False)
    (result,) = translator.translate(["a b c"], beam_size=700, nbest_size=700, max_output_length=3)
    found = {other.tokens: other.score for other in result.alternatives if other.finished}
    assert found == pytest.approx({score.tokens: score.score for score in scores}, abs=1e-3)
    assert list(found.values()) == sorted(found.values())


@pytest.fixture(scope="module")
def transducer(trained_once):
    def fill(model):
        run("train", write_rows(model.parent / "rows.tsv", inflected_rows(100, 1)), "-o", model, FLAGS).ok()

    return trained_once("transducer", fill)


def test_it_copies_unseen_letters_and_keeps_the_middle_of_a_long_word(transducer):
    lemmas = ["jázz", "desinstitucionalizar"]
    results = s2s.Translator(transducer).translate(lemmas, features="V;PTCP;PST", attention=True)
    assert [result.text for result in results] == [f"ge{lemma}t" for lemma in lemmas]
    assert results[0].attention[2:6].argmax(1).tolist() == [0, 1, 2, 3]


def test_constraints_and_avoided_phrases(transducer):
    lines = [{"text": "walk", "constraints": ["ing"]}, {"text": "walk", "avoid": ["ed"]}]
    with_ing, without_ed = s2s.Translator(transducer).translate(lines, features="V;PST")
    assert "ing" in with_ing.text and "ed" not in without_ed.text


def test_it_resumes_exactly(transducer, out):
    for limit in (40, 150):
        run("train", transducer.parent / "rows.tsv", "-o", out, FLAGS, "--max-updates", limit).ok()
    assert last_params(out) == last_params(transducer)


def test_the_self_check_passes(transducer, lexicon_model):
    for model, line in ((transducer, "walk\tV;PST"), (lexicon_model, "cent")):
        assert run("translate", "-m", model, "--check-backend --backend fused", stdin=line).lines
