"""A model that has learnt to repeat lowercase Latin words."""

import json
import random
import string

import pytest
import torch
from torch.testing import assert_close

import s2s
from s2s.backends import Backend
from tests.helpers import lines_of, random_batch, run, save_model, steps_of, tiny_model, write_lines

UNSEEN = ["1543", "café", "λόγος", "Salted", "McCoy"]
SMALL = "--rnn-num-hidden 64 --num-embed 16 --rnn-attention-num-hidden 32 --checkpoint-interval 1000 -q"


def write_repeats(path, count, make):
    rng = random.Random(count)
    return write_lines(path, ["\t".join([make(rng)] * 2) for _ in range(count)])


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8)))


@pytest.fixture(scope="module")
def repeater(trained_once):
    def fill(model):
        flags = "--preset char --copy --validation-split 50 --max-updates 500", SMALL
        run("train", "--pairs", write_repeats(model.parent / "words.tsv", 3000, word), "-o", model, *flags).ok()

    return trained_once("repeater", fill)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--beam-size 1",
        "--backend reference",
        "--fast",
        "--sample 1",
        "--top-p 0.1",
        "--softmax-temperature 0.5",
        "--replace-unknown",
        "--strip-unknown-words",
        "--max-input-len 5",
    ],
)
def test_unseen_characters_come_out_as_they_were_typed(repeater, flags):
    result = run("translate", "-m", repeater, flags, stdin="\n".join(UNSEEN))
    assert result.lines == UNSEEN and "can only copy" in result.err


@pytest.mark.parametrize("mode", ["linear", "log_linear"])
def test_in_an_ensemble(repeater, mode):
    assert run("translate", "-m", repeater, repeater, "--ensemble-mode", mode, stdin="\n".join(UNSEEN)).lines == UNSEEN


def test_with_a_shortlist(repeater, tmp_path):
    pairs = write_lines(tmp_path / "other.tsv", ["a\tb", "b\tb"])
    run("lexicon", "create -m", repeater, "--pairs", pairs, "-k 1 -o", tmp_path / "lexicon").ok()
    for flags in ("", "--sample 1", "--backend reference"):
        result = run(
            "translate", "-m", repeater, "--restrict-lexicon", tmp_path / "lexicon", flags, stdin="\n".join(UNSEEN)
        )
        assert result.lines == UNSEEN


def test_phrases_may_hold_what_can_be_copied(repeater):
    lines = [
        {"text": "café", "constraints": ["éé"]},
        {"text": "café", "avoid": ["é"]},
        {"text": "cafe", "constraints": ["é"]},
    ]
    doubled, avoided, impossible = s2s.Translator(repeater).translate(lines)
    assert "éé" in doubled.text and avoided.text.startswith("caf") and "é" not in avoided.text
    assert "cannot write" in impossible.error


def test_a_finished_hypothesis_scores_what_score_gives_it(repeater, tmp_path):
    source = write_lines(tmp_path / "source", UNSEEN)
    found = [json.loads(line) for line in run("translate", "-m", repeater, "-i", source, "--output-type json").lines]
    scored = run("score", "-m", repeater, "-s", source, "-t", source, "--output-type json")
    assert [json.loads(line)["score"] for line in scored.lines] == pytest.approx([f["score"] for f in found], abs=1e-4)
    assert "<unk>" not in scored.err
    shown = run("score", "-m", repeater, "-s", source, "-t", source, "--output-type pair_with_score").lines
    assert [line.split("\t")[2] for line in shown] == [word.lower() for word in lines_of(source)]


def test_a_draw_does_not_depend_on_the_batch(repeater):
    translator, options = s2s.Translator(repeater), {"sample": True, "seed": 1, "softmax_temperature": 4}
    beside_long = translator.translate(["1543", "λόγοςλόγος"], **options)
    assert translator.translate(["1543"], **options)[0].text == beside_long[0].text


@pytest.mark.parametrize("order", [1, -1])
def test_an_ensemble_of_a_model_that_copies_and_one_that_does_not(tmp_path, order):
    copier = tiny_model(copy=True)
    copier.network.output.gate.bias.data -= 3
    folders = [save_model(copier, tmp_path / "a"), save_model(tiny_model(1), tmp_path / "b")][::order]
    translator = s2s.Translator(folders)
    (result,) = translator.translate(["Zoë a Zoë"], beam_size=12, nbest_size=12, max_output_length=4)
    assert any("Zoë" in found.tokens for found in result.alternatives)
    scores = translator.score(["Zoë a Zoë"] * 12, [found.tokens for found in result.alternatives])
    for found, score in zip(result.alternatives, scores, strict=True):
        assert found.logprob == pytest.approx(sum(score.token_logprobs[: len(found.tokens) + found.finished]), abs=1e-4)


@torch.no_grad()
def test_the_mixture_is_a_distribution_and_the_loss_is_its_logarithm():
    network, backend = tiny_model(copy=True).network, Backend()
    batch = random_batch([(6, 9), (9, 9), (2, 4)], 0, network)
    assert batch.labels.max() >= len(network.embeddings.target)
    logprobs = torch.cat([own for own, _ in steps_of(network, backend, batch)])
    assert logprobs.exp().sum(1).tolist() == pytest.approx([1] * len(logprobs), abs=1e-5)
    assert_close(network.loss(backend, batch).nll, -logprobs[batch.positions, batch.labels].sum())


@pytest.mark.parametrize("flags", ["--tokenizer word", "--tokenizer bpe --subword-vocab-size 40 --shared-vocab"])
def test_words_and_subwords_are_copied_too(tmp_path, out, flags):
    vocabulary = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
    pairs = write_repeats(tmp_path / "p.tsv", 1000, lambda rng: " ".join(rng.sample(vocabulary, rng.randint(1, 4))))
    run("prepare_data", "--pairs", pairs, "-o", tmp_path / "data", flags).ok()
    flags = "--preset char --copy --max-updates 400 --batch-size 200 --decode-and-evaluate 20", SMALL
    run("train", "-d", tmp_path / "data", "--validation-pairs", pairs, "-o", out, *flags).ok()
    lines = ["one 1543 two", "six Λόγος"]
    assert run("translate", "-m", out, stdin="\n".join(lines)).lines == lines
