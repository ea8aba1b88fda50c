"""The sampled softmax: its estimates, its recorded pass, and a run that uses it."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.data.batches import make_batch
from s2s.data.softmax_sample import SoftmaxSampler
from s2s.model.recordings import Objective
from tests.backends.cpu.test_recordings import every_dropout
from tests.conftest import LEARN
from tests.helpers import column, data_flags, random_corpus, run, tiny_model, train, weights

TOKENS = [f"w{k}" for k in range(300)]
CORPUS = random_corpus([(3, 4), (6, 2), (1, 1), (2, 9), (5, 5)] * 4, size=100)  # so most tokens are in no target


def sampled_batch(rows, samples, seed):
    return SoftmaxSampler(CORPUS, len(TOKENS) + 4, samples)(make_batch(CORPUS, np.array(rows), True), seed)


def loss_and_gradients(network, backend, batch, objective):
    torch.manual_seed(0)
    loss = network.loss(backend, batch, objective)
    return *loss, *torch.autograd.grad(loss.smoothed, list(network.parameters()), materialize_grads=True)


def test_a_sample_has_the_labels_and_stands_for_every_token_once():
    labels, totals = make_batch(CORPUS, np.arange(5), True).labels, np.zeros(len(TOKENS) + 4)
    for seed in range(1000):
        batch = sampled_batch(range(5), 100, seed)
        ids, offsets, spread = batch.sample
        assert ids[batch.labels].equal(labels) and not offsets[batch.labels].any() and 70 < len(ids) < 170
        assert_close(spread, offsets.softmax(0))
        totals[ids] += offsets.exp().numpy()
    assert totals / 1000 == pytest.approx(1, abs=0.2)


def test_the_loss_and_its_gradient_are_near_the_full_softmaxs_on_average():
    network, batch = tiny_model(tokens=TOKENS, spread=0.1).network, make_batch(CORPUS, np.arange(5), True)
    full = loss_and_gradients(network, Backend(), batch, Objective(0.1))
    objective = Objective(0.1, is_sampled=True)
    draws = [loss_and_gradients(network, Backend(), sampled_batch(range(5), 100, k), objective) for k in range(120)]
    smoothed, nll, _, *gradients = (torch.stack(parts).double().mean(0) for parts in zip(*draws, strict=True))
    assert (smoothed.item(), nll.item()) == pytest.approx((full[0].item(), full[1].item()), rel=0.03)
    estimate, exact = (torch.cat([part.flatten() for part in parts]) for parts in (gradients, full[3:]))
    assert (estimate - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_normalization": True},
        {"weight_tying": True, "weight_tying_type": "src_trg_softmax", "output_projection": True, "num_embed": 8},
    ],
)
@pytest.mark.parametrize("frozen", ["nothing", "output.", "output.bias"])
def test_the_recorded_pass_equals_the_reference(native, options, frozen):
    network = tiny_model(tokens=TOKENS, spread=0.1, **options).network
    for name, weight in network.named_parameters():
        weight.requires_grad_(not name.startswith(frozen))
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    objective = Objective(0.1, every_dropout(network), is_sampled=True)
    for seed, (rows, samples) in enumerate([([2], 1), (range(20), 200), ([0, 3], 63), (range(5), 1000), ([1], 20)]):
        batch, results = sampled_batch(rows, samples, seed), []
        for backend in (native, Backend()):
            torch.manual_seed(seed)
            loss = network.loss(backend, batch, objective)
            results.append((*loss, *torch.autograd.grad(loss.smoothed, trained, materialize_grads=True)))
        assert_close(*results, rtol=2e-3, atol=2e-3)
    assert len(native.recordings) == 1


def test_a_run_learns_and_resumes_exactly(big_toy, tmp_path):
    steady = "--layer-normalization --weight-init-xavier-factor-type in --rnn-forget-bias 1 --learning-rate-warmup 30"
    schedule = "--learning-rate-scheduler-type linear --learning-rate-decay-length 450"
    flags = LEARN, steady, schedule, "--pad-vocab-to-multiple-of 256 --softmax-samples 20"
    train(big_toy, tmp_path / "whole", *flags).ok()
    assert column(tmp_path / "whole", "perplexity-val")[-1] < 1.2
    train(big_toy, tmp_path / "broken", *flags, "--max-checkpoints 1").ok()
    train(big_toy, tmp_path / "broken", *flags).ok()
    assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_prepared_data_gives_the_same_samples(toy, tmp_path):
    text = "--pad-vocab-to-multiple-of 256", "-s", toy / "train.src", "-t", toy / "train.trg"
    run("prepare_data", *text, "-o", tmp_path / "data").ok()
    flags = "--encoder rnn --rnn-num-hidden 8 --num-embed 8 --softmax-samples 20 --max-updates 3 --batch-size 50"
    validation = "-vs", toy / "dev.src", "-vt", toy / "dev.trg"
    run("train", *text, *validation, flags, "-o", tmp_path / "text").ok()
    run("train", "-d", tmp_path / "data", *validation, flags, "-o", tmp_path / "prepared").ok()
    assert_close(weights(tmp_path / "prepared"), weights(tmp_path / "text"), rtol=0, atol=0)


@pytest.mark.parametrize("flags", ["--copy --rnn-num-hidden 16", "--family transducer"])
def test_other_models_keep_their_full_loss(toy, tmp_path, flags):
    for samples in (0, 2):
        short = "--preset char --max-updates 2 --softmax-samples", samples
        run("train", data_flags(toy), "-o", tmp_path / str(samples), flags, *short).ok()
    assert_close(weights(tmp_path / "2"), weights(tmp_path / "0"), rtol=0, atol=0)


def test_the_plain_command_refuses_samples_that_it_cannot_use(toy, out):
    flags = data_flags(toy), "-o", out, "--dry-run --copy --softmax-samples"
    assert "--softmax-samples would have no effect" in run("train", *flags, 2).err
    run("train", *flags, 0).ok()
