import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch

import s2s
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.search.plain import PlainSearch
from tests.helpers import save_model, tiny_model

LINES = ["a b c d e f g a b c d e", "g", "c a", "", "b b b b b", "a b c d e f g a b"]


def translator(folder, biases=None, **options):
    model = tiny_model(**options)
    with torch.no_grad():
        for token, bias in (biases or {}).items():
            model.network.output.bias[token] += bias
    return s2s.Translator(save_model(model, folder))


def texts(results):
    return [[found.text for found in result.alternatives] for result in results]


def scores(results):
    return [found.score for result in results for found in result.alternatives]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    other = {
        "rnn_cell_type": "gru",
        "rnn_num_hidden": 10,
        "rnn_attention_type": "dot",
        "rnn_encoder_reverse_input": True,
    }
    return [
        save_model(tiny_model(num_layers=3, spread=0.7), folder / "a"),
        save_model(tiny_model(1, **other), folder / "b"),
    ]


@pytest.fixture(scope="module")
def deep(models):
    return s2s.Translator(models[0])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"length_penalty_alpha": 0},
        {"length_penalty_alpha": 2, "length_penalty_beta": 3, "softmax_temperature": 0.5},
        {"brevity_penalty_type": "constant", "brevity_penalty_weight": 0.3},
    ],
)
def test_a_beam_that_holds_everything_finds_the_exhaustive_ranking(out, seed, options):
    model = translator(out, seed=seed, tokens="ab", spread=1)
    outputs = [tokens for n in range(1, 5) for tokens in itertools.product(["a", "b", "<unk>"], repeat=n)]
    costs = [score.score for score in model.score(["a b"] * len(outputs), outputs, **options)]
    (result,) = model.translate(["a b"], beam_size=400, nbest_size=400, max_output_length=5, **options)
    finished = [found for found in result.alternatives if found.finished]
    assert finished[0].tokens == outputs[np.argmin(costs)]
    assert [found.score for found in finished] == pytest.approx(sorted(costs), abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 1},
        {"nbest_size": 5},
        {"nbest_size": 5, "beam_prune": 1.5},
        {"nbest_size": 5, "beam_search_stop": "first"},
        {"nbest_size": 5, "sample": True, "seed": 1},
        {"nbest_size": 2, "max_input_len": 4, "replace_unknown": True},
    ],
)
def test_batch_size_and_neighbours_change_nothing(deep, options):
    lines = [*LINES, {"text": "a b", "constraints": ["c d"], "avoid": ["a"]}]
    alone, together = (deep.translate(lines, batch_size=size, **options) for size in (1, 64))
    assert texts(alone) == texts(together) and scores(alone) == pytest.approx(scores(together), abs=1e-4)
    assert texts(deep.translate(["e e e", *lines[1:3]], **options))[1:] == texts(together)[1:3]


def test_the_best_does_not_depend_on_nbest_size(deep):
    assert [r.text for r in deep.translate(LINES)] == [r.text for r in deep.translate(LINES, nbest_size=5)]


@pytest.mark.parametrize(
    "options", [{"beam_size": 1}, {}, {"length_penalty_alpha": 0}, {"sample": 1}, {"max_output_length": 1}]
)
def test_no_padding_no_start_marker_and_no_empty_output(out, options):
    model = translator(out, {PAD: 30, BOS: 30, EOS: 20})
    for line, result in zip(LINES, model.translate(LINES, **options), strict=True):
        assert bool(result.tokens) == bool(line) and not {"<pad>", "<s>", "</s>"} & set(result.tokens)


@pytest.mark.parametrize("options", [{"beam_size": 1}, {}, {"max_output_length": 1}])
def test_nor_an_output_of_spaces_alone(learnt_char, options):
    model = s2s.Translator(learnt_char)
    ensemble = model._ensemble
    ensemble.models[0].network.output.bias[[*ensemble.blank_tokens, EOS]] += torch.tensor([60.0, 50.0])
    assert model.translate(["one"], **options)[0].text


@pytest.mark.parametrize(
    ("words", "options", "steps"),
    [
        (3, {}, 11),
        (10, {}, 21),
        (20, {}, 22),
        (3, {"bucket_width": 1}, 5),
        (3, {"bucket_width": 0}, 22),
        (3, {"max_output_length_num_stds": -1}, 21),
        (3, {"max_input_len": 6}, 7),
        (3, {"max_output_length": 2}, 2),
    ],
)
def test_the_length_limit(out, words, options, steps):
    """The model's length ratio is 1, and its longest input has 21 positions."""
    result = translator(out, {EOS: -50}).translate(["a " * words, "a " * 20], nbest_size=5, **options)[0]
    assert [(len(found.tokens), found.finished) for found in result.alternatives] == [(steps, False)] * 5
    assert result.score == pytest.approx(-result.logprob)


def test_pruning_and_stopping_first(out):
    model = translator(out, {EOS: 2.5})
    full, pruned, first = (
        model.translate(LINES[:3], nbest_size=5, **options)
        for options in ({}, {"beam_prune": 0.5}, {"beam_search_stop": "first"})
    )
    assert all(len(result.alternatives) == 5 and all(f.finished for f in result.alternatives) for result in full)
    assert len(scores(pruned)) < 15 and all(r.alternatives[-1].score <= r.score + 0.5 for r in pruned)
    assert not any(all(found.finished for found in result.alternatives) for result in first)


def test_the_length_and_brevity_penalties(deep):
    def score(**options):
        return deep.score(["a b c"], ["a b"], **options)[0]

    cost = -score().logprob
    assert score().score == pytest.approx(cost / 2) == -score(score_type="logprob").score
    assert score(length_penalty_alpha=0.6, length_penalty_beta=5).score == pytest.approx(cost / (7 / 6) ** 0.6)
    brevity = {"brevity_penalty_type": "constant", "brevity_penalty_weight": 2}
    assert score(**brevity).score == pytest.approx(cost / 2 + 2 * (10 / 2 - 1))
    ratio = {"brevity_penalty_constant_length_ratio": 0.75, "bucket_width": 1}
    assert score(**brevity, **ratio).score == pytest.approx(cost / 2 + 2 * (0.75 * 4 / 2 - 1))


def first_token_probabilities(model, **options):
    tokens = ["<unk>", *"abcdefg"]
    values = [s.token_logprobs[0] for s in model.score(["a"] * 8, [[token] for token in tokens], **options)]
    return {token: math.exp(value) / np.exp(values).sum() for token, value in zip(tokens, values, strict=True)}


@pytest.mark.parametrize(
    "options", [{"sample": True}, {"top_k": 3}, {"top_p": 0.6}, {"sample": True, "softmax_temperature": 3}]
)
def test_samples_follow_the_distribution(out, options):
    model = translator(out, {PAD: -30, BOS: -30}, spread=0.6)
    expected = first_token_probabilities(model, softmax_temperature=options.get("softmax_temperature"))
    ranked = sorted(expected, key=expected.get, reverse=True)
    mass = np.cumsum([expected[token] for token in ranked])
    kept = ranked[: options.get("top_k") or 1 + np.searchsorted(mass, options.get("top_p", 2))]
    results = model.translate(["a"] * 400, beam_size=10, nbest_size=10, seed=0, max_output_length=1, **options)
    counts = Counter(found.text for result in results for found in result.alternatives)
    total = sum(expected[token] for token in kept)
    assert {t: n / 4000 for t, n in counts.items()} == pytest.approx({t: expected[t] / total for t in kept}, abs=0.025)


def test_a_sample_depends_on_the_seed_and_the_lines_number(deep):
    def draw(**options):
        return [result.text for result in deep.translate(["a b c"] * 8, sample=True, beam_size=1, **options)]

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert len(set(draw(seed=1))) > 4 and all(draw()) and draw() != draw()
    assert texts(deep.translate(LINES, sample=1, beam_size=1)) == texts(deep.translate(LINES, beam_size=1))


@pytest.mark.parametrize("mode", ["linear", "log_linear"])
def test_an_ensemble_of_a_model_with_itself_is_the_model(models, deep, mode):
    single, double = (
        m.translate(LINES, nbest_size=5, ensemble_mode=mode) for m in (deep, s2s.Translator([models[0]] * 2))
    )
    assert texts(single) == texts(double) and scores(single) == pytest.approx(scores(double), abs=1e-4)


def test_ensembles_across_architectures(models):
    both, members = s2s.Translator(models), [s2s.Translator(folder) for folder in models]
    first, second = (np.array(member.score(["a b"], ["c d e"])[0].token_logprobs) for member in members)
    assert both.score(["a b"], ["c d e"])[0].token_logprobs == pytest.approx(
        np.logaddexp(first, second) - math.log(2), abs=1e-5
    )
    first, second = (first_token_probabilities(member) for member in members)
    geometric = {token: math.sqrt(first[token] * second[token]) for token in first}
    expected = {token: value / sum(geometric.values()) for token, value in geometric.items()}
    assert first_token_probabilities(both, ensemble_mode="log_linear") == pytest.approx(expected, abs=1e-5)
    (result,) = both.translate(["a b"], attention=True, max_output_length=4)
    (score,) = both.score(["a b"], [result.tokens], attention=True)
    assert result.logprob == pytest.approx(sum(score.token_logprobs[: len(result.attention)]), abs=1e-4)
    np.testing.assert_allclose(result.attention, score.attention[: len(result.attention)], atol=1e-5)


def test_an_ensemble_needs_one_target_vocabulary(models, out):
    with pytest.raises(s2s.S2SError, match="target vocabulary"):
        s2s.Translator([models[0], save_model(tiny_model(tokens="gfedcba"), out)])


def test_attention_of_a_reversed_input_is_in_reading_order(out):
    """Fixed attention looks at the last position read, which is then the first word."""
    model = translator(out, rnn_attention_type="fixed", rnn_encoder_reverse_input=True)
    for result in (*model.translate(LINES[:3], attention=True), *model.score(LINES[:3], ["a b"] * 3, attention=True)):
        assert result.attention.shape[1] == len(result.source_tokens) + 1 and (result.attention[:, 0] == 1).all()


def test_unknown_words_can_be_stripped_or_replaced(out):
    model, line = translator(out, {UNK: 2, EOS: -2}, spread=0.8), ["Xaver a Yvonne b"]
    plain, stripped, replaced = (
        model.translate(line, attention=True, **options)[0]
        for options in ({}, {"strip_unknown_words": True}, {"replace_unknown": True})
    )
    assert "<unk>" in plain.tokens and stripped.tokens == tuple(token for token in plain.tokens if token != "<unk>")
    assert len(stripped.attention) == len(stripped.tokens) + stripped.finished
    watched = [line[0].split()[row[:4].argmax()] for row in plain.attention]
    assert list(replaced.tokens) == [w if t == "<unk>" else t for t, w in zip(plain.tokens, watched, strict=False)]


def test_out_of_memory_splits_the_batch(deep, monkeypatch):
    options, search = {"sample": True, "seed": 1}, PlainSearch.run
    expected = texts(deep.translate(LINES, **options))

    def limited(self, poll):
        found = search(self, poll)
        if len(self.tasks) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return found

    monkeypatch.setattr(PlainSearch, "run", limited)
    assert texts(deep.translate(LINES, **options)) == expected
