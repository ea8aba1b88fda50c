"""The graph against the plain search, on random models."""

import math
import random
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from s2s.backends import Backend
from s2s.backends.int8 import round_to_int8
from s2s.backends.lattice import DELETE
from s2s.config.search import SearchConfig
from s2s.data.vocab import EOS
from s2s.export.onnx_file import onnx_bytes
from s2s.export.runtime import OnnxTranslator
from s2s.inference.inputs import from_text
from s2s.inference.translation import TranslationPipeline
from s2s.model.ensemble import Ensemble
from s2s.text.tokenizers import SPACE, CharTokenizer
from tests.helpers import tiny_ensemble, tiny_model
from tests.variety import ARCHITECTURES, WHOLE_DECODERS

MODELS = {
    name: options
    for name, options in (
        ARCHITECTURES | {f"whole {name}": options for name, options in WHOLE_DECODERS.items()}
    ).items()
    if options.get("rnn_attention_type", "mlp") in ("mlp", "dot", "bilinear")
}


def pipeline_of(model, **options):
    model.network.requires_grad_(False)
    return TranslationPipeline(Ensemble([model], Backend()), SearchConfig.build(options))


def random_lines(codec, lengths, seed=0):
    """With the unknown words x and y."""
    rng, lines = random.Random(seed), []
    for length in lengths:
        words = ["|".join(rng.choices("abcdefgxy", k=1 + codec.factor_count)) for _ in range(length)]
        tags = "\t" + ";".join(rng.choices("XYZQ", k=length % 3)) if codec.feature_vocab and words else ""
        lines.append(" ".join(words) + tags)
    return lines


def assert_agrees(pipeline, batches=([3], [1, 7, 0, 4, 2], [25, 5]), int8=False):
    exported, results = OnnxTranslator(onnx_bytes(pipeline, int8)), []
    for seed, lengths in enumerate(batches):
        lines = random_lines(pipeline.codec, lengths, seed)
        expected = pipeline.translate([from_text(line, pipeline.codec, "") for line in lines])
        for ours, theirs in zip(expected, exported.translate(lines), strict=True):
            assert (theirs.text, theirs.score) == (ours.text, pytest.approx(ours.score, rel=1e-3))
            assert theirs.probability == (ours.probability and pytest.approx(ours.probability, rel=1e-2, abs=1e-6))
            for word in ("cut short", "incomplete", "split"):
                assert (word in str(theirs.warnings)) == (word in str(ours.warnings))
            results.append(ours)
    return results


@pytest.mark.parametrize("name", MODELS)
def test_every_architecture_gives_the_plain_searchs_results(name):
    assert_agrees(pipeline_of(tiny_model(**MODELS[name]), beam_size=3, max_output_length=6))


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 1},
        {"beam_size": 5},
        {"beam_size": 30},  # more than the vocabulary
        {"length_penalty_alpha": 0},
        {"length_penalty_alpha": 0.6, "length_penalty_beta": 5},
        {"max_input_len": 4},
    ],
    ids=str,
)
def test_search_options(options, copy):
    model = tiny_model(seed=3, spread=0.8, copy=copy)
    model.network.output.bias.data[EOS] += 1
    assert_agrees(pipeline_of(model, **options))


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("options", [{"beam_size": 2}, {"beam_size": 30}, {"length_penalty_alpha": 1}], ids=str)
def test_an_ensemble(options, copy):
    model = tiny_ensemble(copy, tags="XYZ")
    model.network.members[0].output.plain.bias.data[DELETE] += 4  # so that outputs end
    model.network.members[2].output.bias.data[EOS] += 2
    results = assert_agrees(pipeline_of(model, **options), ([3], [1, 7, 0, 4, 2], [22]))
    assert any(result.probability for result in results) == (options != {"beam_size": 2})


def test_outputs_that_the_limit_decides_are_reported():
    warnings = ""
    for seed in range(6):
        pipeline = pipeline_of(tiny_model(seed, spread=1), beam_size=4, max_output_length=3)
        warnings += str([result.warnings for result in assert_agrees(pipeline, [[1, 2, 3, 4, 5, 6] * 3])])
    assert "cut short" in warnings and "incomplete" in warnings


@pytest.mark.parametrize("beam_size", [1, 3])
def test_no_output_is_only_a_space(beam_size):
    model = tiny_model(tokens=f"abcdefg{SPACE}")
    model.network.output.bias.data[[EOS, -1]] += 8
    codec = replace(model.description.codec, target_tokenizer=CharTokenizer())
    model = replace(model, description=replace(model.description, codec=codec))
    pipeline = pipeline_of(model, beam_size=beam_size)
    (expected,) = pipeline.translate([from_text("a b", codec, "")])
    (output,) = OnnxTranslator(onnx_bytes(pipeline, False)).translate(["a b"])
    assert expected.text and output.score == pytest.approx(expected.score, rel=1e-3)


def test_a_source_without_an_end_marker():
    model = tiny_model(copy=True, rnn_encoder_reverse_input=True)
    lengths = replace(model.description.lengths, source_with_eos=False)
    model.network.sizes = model.network.sizes._replace(source_with_eos=False)
    assert_agrees(pipeline_of(replace(model, description=replace(model.description, lengths=lengths))))


def test_int8_is_the_rounded_model_in_a_third_of_the_size():
    options = {"rnn_num_hidden": 128, "num_embed": 128, "weight_tying": True, "weight_normalization": True}
    model = tiny_model(spread=0.02, **options)
    before = model.network.decoder.hidden.weight.detach().clone()
    pipeline = pipeline_of(model, max_output_length=5)
    round_to_int8(model.network)
    errors = (model.network.decoder.hidden.weight - before).abs().amax(1) / before.abs().amax(1)
    assert 0 < errors.max() <= 0.501 / 127
    assert_agrees(pipeline, int8=True)
    assert len(onnx_bytes(pipeline, True)) < 0.3 * len(onnx_bytes(pipeline, False))


def test_only_standard_operators():
    proto = onnx.load_from_string(onnx_bytes(pipeline_of(tiny_model(**WHOLE_DECODERS["copy-all"])), False))
    onnx.checker.check_model(proto, full_check=True)
    assert [(entry.domain, entry.version) for entry in proto.opset_import] == [("", 17)]


def test_a_host_needs_only_ids_and_lengths():
    pipeline = pipeline_of(tiny_model(seed=3, spread=0.8))
    session = onnxruntime.InferenceSession(onnx_bytes(pipeline, False))
    source = np.array([[4, 5, 6], [7, 999, -5], [0, 0, 0]])  # padded with anything
    ids, lengths, scores = session.run(
        ["ids", "output_lengths", "scores"], {"source": source, "lengths": np.array([3, 1, 0])}
    )
    expected = list(pipeline.translate([from_text(line, pipeline.codec, "") for line in ("a b c", "d", "")]))
    assert ids.shape == (3, lengths.max())
    for row, length, result in zip(ids, lengths, expected, strict=True):
        assert tuple(pipeline.codec.target_vocab.decode(row[:length])) == result.tokens and not row[length:].any()
    assert scores.tolist() == pytest.approx([result.score for result in expected], rel=1e-4)
    ids, scores = session.run(["ids", "scores"], {"source": np.zeros((1, 0), int), "lengths": np.array([0])})
    assert ids.shape == (1, 0) and scores.tolist() == [math.inf]


@pytest.mark.parametrize("reverse", [False, True])
def test_the_alignment_is_the_token_with_the_most_attention(reverse):
    pipeline = pipeline_of(tiny_model(rnn_encoder_reverse_input=reverse, spread=1.0), max_output_length=6)
    exported = OnnxTranslator(onnx_bytes(pipeline, False))
    lines = random_lines(pipeline.codec, [1, 7, 4, 2])
    attending = TranslationPipeline(pipeline.ensemble, pipeline.config, attention=True)
    expected = attending.translate([from_text(line, pipeline.codec, "") for line in lines])
    found = exported._search_segments([(exported.read(line, None, 1).segments[0], ()) for line in lines])
    for ours, theirs in zip(expected, found, strict=True):
        assert theirs.written.alignment == ours.attention[: len(ours.tokens), :-1].argmax(1).tolist()
