"""Output that is cut short is never passed off as whole, and no cost grows faster than the job."""

import json
import random
import tracemalloc

import numpy as np
import pytest

import s2s
from s2s.data.vocab import EOS
from s2s.search import dispatch
from s2s.search.constraints import Phrases
from s2s.search.guided import _likeliest
from tests.helpers import run, save_model, tiny_model, train, write_corpus, write_lines

LONG = "qrstuvw", "Q 1 2 R 3 4 S 5 6 T 7 8 U 9 0 V W"


@pytest.fixture(scope="module")
def pronouncer(tmp_path_factory):
    """One word has 7 letters and 17 phones. All others have as many of each."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdef", k=rng.randint(3, 8))) for _ in range(1000)]
    pairs = [(word, " ".join(word)) for word in words]
    data = write_corpus(tmp_path_factory.mktemp("phones"), pairs + [LONG] * 30, [LONG, *pairs[:5]])
    flags = "--tokenizer char:word --rnn-num-hidden 48 --num-embed 16 --batch-size 200 --max-updates 500"
    train(data, data / "model", flags, "--gradient-clipping-type norm --rnn-decoder-hidden-dropout 0").ok()
    return data / "model"


def test_the_limit_covers_what_training_showed(pronouncer):
    (result,) = s2s.Translator(pronouncer).translate([LONG[0]])
    assert (result.text, result.finished, result.warnings) == (LONG[1], True, ())


@pytest.mark.parametrize("options", [{}, {"beam_size": 1}, {"attention": True}, {"beam_size": 20}])
def test_an_output_that_the_limit_decides_says_so(pronouncer, options):
    (result,) = s2s.Translator(pronouncer).translate([LONG[0]], max_output_length=15, **options)
    (warning,) = result.warnings
    assert result.text != LONG[1] and "length limit" in warning
    assert ("a likelier one was cut off" in warning) == result.finished


def test_an_output_that_runs_away_is_logged_and_marked(tmp_path):
    model = tiny_model()
    model.network.output.bias.data[EOS] = -50
    result = run("translate", "-m", save_model(model, tmp_path / "m"), "--output-type json", stdin="\na b\n")
    assert json.loads(result.lines[1])["finished"] is False
    assert "Line 2 has an output that is cut short" in result.err and "--max-output-length" in result.err
    assert "Line 1" not in result.err


def test_an_nbest_list_holds_each_text_once(learnt_bpe):
    translator, lines = s2s.Translator(learnt_bpe), ["one two", "five", "seven nine three"]
    for nbest_size in (10, 30):
        for result in translator.translate(lines, beam_size=30, nbest_size=nbest_size):
            texts = [alternative.text for alternative in result.alternatives]
            assert 10 <= len(set(texts)) == len(texts) <= nbest_size


def test_a_list_is_filled_from_the_rest_of_the_beam(tmp_path):
    model = tiny_model()
    model.network.output.bias.data[1] += 2  # <unk>, without which several outputs are alike
    translator = s2s.Translator(save_model(model, tmp_path / "m"))
    (plain,) = translator.translate(["a b c"], beam_size=20, nbest_size=20)
    stripped = [" ".join(token for token in found.tokens if token != "<unk>") for found in plain.alternatives]
    (result,) = translator.translate(["a b c"], beam_size=20, nbest_size=5, strip_unknown_words=True)
    assert len(set(stripped[:5])) < 5
    assert [found.text for found in result.alternatives] == list(dict.fromkeys(stripped))[:5]


def test_dense_attention_is_held_for_one_line_at_a_time(learnt, tmp_path):
    def peak(count):
        path = write_lines(tmp_path / "in", ["one two six " * 200] * count)
        tracemalloc.start()
        try:
            run("translate", "-m", learnt, "--nbest-size 5 -i", path).ok()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    one_list = 5 * 600 * 600 * 4  # bytes
    assert peak(8) - peak(2) < 2 * one_list


def test_work_grows_in_step_with_the_constraints(tmp_path, monkeypatch):
    words = [f"w{k}" for k in range(100)]
    translator, after, calls = s2s.Translator(save_model(tiny_model(tokens=words), tmp_path / "m")), Phrases.after, []
    monkeypatch.setattr(Phrases, "after", lambda *arguments: calls.append(1) or after(*arguments))
    counts = []
    for count in (25, 100):
        (result,) = translator.translate([{"text": "w1", "constraints": words[:count]}])
        assert set(words[:count]) <= set(result.tokens)
        counts.append(len(calls) - sum(counts))
    assert counts[1] < 6 * counts[0]


@pytest.mark.parametrize(("top_k", "top_p"), [(3, None), (None, 0.9), (50, 0.5), (None, 1.0), (500, None)])
def test_the_likeliest_tokens_are_those_of_a_full_sort(top_k, top_p):
    for seed in range(20):
        logprobs = np.random.default_rng(seed).normal(-5, 3, 200).round(seed % 3).astype(np.float32)
        order = np.argsort(-logprobs, kind="stable")[:top_k]
        mass = np.cumsum(np.exp(logprobs[order] - logprobs.max()))
        count = np.count_nonzero(mass < top_p * mass[-1]) + 1 if top_p else len(order)
        assert sorted(_likeliest(logprobs, top_k, top_p)) == sorted(order[:count])


def test_a_huge_limit_is_used_only_by_an_output_that_needs_it(pronouncer, monkeypatch):
    limits, search = [], dispatch.Searcher._search

    def watched(self, poll, tasks):
        limits.append([task.limit for task in tasks])
        return search(self, poll, tasks)

    monkeypatch.setattr(dispatch.Searcher, "_search", watched)
    monkeypatch.setattr(dispatch, "MAX_STEPS", 10)
    monkeypatch.setattr(dispatch, "_STEPS_A_TOKEN", 1)
    results = s2s.Translator(pronouncer).translate(["abc", LONG[0]], max_output_length=1000)
    assert [result.text for result in results] == ["a b c", LONG[1]]
    assert limits == [[10, 10], [1000]]
