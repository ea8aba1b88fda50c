"""The beam margin: which hypotheses it drops, when a model's own applies, and that every search agrees."""

import json
from dataclasses import replace

import onnx
import pytest

import s2s
from s2s import checkpoint
from s2s.backends import Backend
from s2s.config.search import SearchConfig
from s2s.inference.inputs import from_text
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Calibration
from s2s.model.ensemble import Ensemble
from tests.export.test_graph import assert_agrees, pipeline_of, random_lines
from tests.helpers import pronounced_rows, run, tiny_ensemble, tiny_labelling_model, tiny_model
from tests.test_fast_paths import assert_same_searches


def with_margin(model, margin):
    return replace(model, description=replace(model.description, calibration=Calibration(0.7, -6.0, False, margin)))


def test_only_hypotheses_within_the_margin_are_left():
    model = tiny_model(spread=0.7)
    requests = [from_text(line, model.description.codec, "") for line in random_lines(model.description.codec, [3] * 9)]
    spreads = {}
    for margin in (0, 0.4):
        results = pipeline_of(model, nbest_size=5, beam_margin=margin, max_output_length=6).translate(requests)
        beams = [[other.logprob for other in result.alternatives] for result in results]
        spreads[margin] = max(max(beam) - min(beam) for beam in beams)
    assert 0 < spreads[0.4] <= 0.4 < spreads[0]


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("margin", [0.01, 0.5, 2.0, 5.0])
def test_every_search_and_the_export_agree(native, margin, copy):
    model = with_margin(tiny_ensemble(copy), margin)
    assert_same_searches(native, model)
    assert_same_searches(native, model, nbest_size=5, beam_margin=margin)
    assert_agrees(pipeline_of(model, max_output_length=6))


@pytest.mark.parametrize(
    ("options", "margin"),
    [
        ({}, 3),
        ({"beam_size": 2}, 3),
        ({"beam_margin": 0}, 0),
        ({"beam_margin": 7, "nbest_size": 2}, 7),
        ({"nbest_size": 2}, 0),
        ({"beam_size": 6}, 0),
        ({"allowed_outputs": ["a b"]}, 0),
        ({"length_penalty_alpha": 1}, 0),
        ({"brevity_penalty_type": "constant"}, 0),
        ({"softmax_temperature": 2}, 0),
    ],
)
def test_a_models_own_is_only_for_the_search_that_it_was_calibrated_with(options, margin):
    assert pipeline_of(with_margin(tiny_ensemble(), 3), **options).config.beam_margin == margin


@pytest.mark.parametrize(
    ("options", "of_words", "of_labels"),
    [
        ({}, True, True),
        ({"beam_margin": 5}, True, False),
        ({"beam_prune": 5}, True, False),
        ({"beam_margin": 4}, False, False),
        ({"beam_prune": 0.5}, False, False),
        ({"beam_search_stop": "first"}, False, False),
    ],
)
def test_a_search_that_drops_close_competitors_gives_no_probability(options, of_words, of_labels):
    words, labels = tiny_ensemble(), tiny_labelling_model("ngram")[0]
    labels = replace(labels, description=replace(labels.description, calibration=Calibration(0.9, 2.0, True)))
    for model, line, expected in ((words, "a b", of_words), (labels, "tenses", of_labels)):
        pipeline = pipeline_of(model, **options)
        (result,) = pipeline.translate([from_text(line, pipeline.codec, "")])
        assert (result.probability is not None) == pipeline.gives_probabilities == expected


@pytest.mark.parametrize(("flags", "margin"), [("", 5), ("--beam-margin 0", 0)])
def test_an_export_takes_the_models_or_the_given_one(lexicon_model, tmp_path, flags, margin):
    run("export", "-m", lexicon_model, "-o", tmp_path / "model.onnx", flags).ok()
    stored = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(stored["s2s.model"])["beam_margin"] == margin


def test_several_models_have_none():
    ensemble = Ensemble([with_margin(tiny_ensemble(), 3)] * 2, Backend())
    assert TranslationPipeline(ensemble, SearchConfig.build({})).config.beam_margin == 0


def test_it_drops_no_hypothesis_that_a_constraint_needs(lexicon_model):
    translator, lines = s2s.Translator(lexicon_model), [{"text": "tenses", "constraints": ["K K"]}, {"text": "nanest"}]
    narrow, full = (translator.translate(lines, beam_margin=margin, nbest_size=5) for margin in (0.001, 0))
    assert narrow[0] == full[0] and "K K" in narrow[0].text
    assert len(narrow[1].alternatives) == 1 < len(full[1].alternatives)


def test_a_new_word_ensemble_stores_one_that_keeps_its_answers(lexicon_model):
    assert checkpoint.read_description(lexicon_model).beam_margin == 5
    translator, words = s2s.Translator(lexicon_model), [word for word, _ in pronounced_rows(60, 5)]
    usual, full = (translator.translate(words, known_words=False, beam_margin=margin) for margin in (None, 0))
    assert [(r.text, r.probability) for r in usual] == [(r.text, pytest.approx(r.probability, abs=0.1)) for r in full]
