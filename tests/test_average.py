"""The average command."""

import torch
from torch.testing import assert_close

from s2s import checkpoint
from s2s.average import preference
from tests.helpers import run, weights


def test_averaging_strategies():
    values = dict(enumerate([9, 7, 8, 8, 8, 6, 5, 5.5, 6.5], 1))
    assert preference(values, "perplexity", "best")[:3] == [7, 8, 6]
    assert preference(values, "perplexity", "last")[:3] == [7, 6, 5]
    assert preference(values, "perplexity", "lifespan") == [2, 7, 6, 1]
    assert preference(values, "bleu", "best")[0] == 1


def test_average(learnt, learnt_bpe, tmp_path):
    result, files = tmp_path / "mean", [checkpoint.params_path(learnt, number) for number in (1, 2)]
    run("average", files, "-o", result).ok()
    first, second = weights(learnt, 1), weights(learnt, 2)
    assert_close(checkpoint.read_weights(result), {name: (first[name] + second[name]) / 2 for name in first})
    run("average", learnt, "-n 1 --strategy last --metric perplexity --output", result).ok()
    assert all(map(torch.equal, checkpoint.read_weights(result).values(), weights(learnt).values()))
    run("average", learnt_bpe, "--metric bleu -o", result).refused("bleu-val")
    run("average", files, learnt_bpe / "params.best", "-o", result).refused("different parameters")
    run("average", files, learnt / "log", "-o", result).refused("log")


def test_a_word_ensemble_has_no_checkpoints_to_average(lexicon_model, tmp_path):
    run("average", lexicon_model, "-o", tmp_path / "averaged").refused("no metrics file", "word ensemble")
