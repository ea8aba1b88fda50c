"""The reference against torch's own modules."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.protocols import CellWeights
from s2s.config.cells import CELLS
from s2s.model.layers import dropout_mask

MODULES = {
    "lstm": lambda: torch.nn.LSTM(3, 5),
    "gru": lambda: torch.nn.GRU(3, 5),
    "rnn_tanh": lambda: torch.nn.RNN(3, 5),
    "rnn_relu": lambda: torch.nn.RNN(3, 5, nonlinearity="relu"),
}


@pytest.mark.parametrize("kind", MODULES)
def test_plain_layers_equal_torchs(kind):
    module, x = MODULES[kind](), torch.randn(6, 2, 3)
    cell = CellWeights(CELLS[kind], module.weight_ih_l0, module.bias_ih_l0, module.weight_hh_l0, module.bias_hh_l0, ())
    assert_close(Backend().layer(cell, x), module(x)[0])


def test_label_smoothing_spreads_over_the_other_tokens():
    hidden, weight, bias, labels = torch.randn(6, 3), torch.randn(9, 3), torch.randn(9), torch.arange(6)
    loss, logits = Backend().loss(hidden, weight, bias, labels, 0.1), F.linear(hidden, weight, bias)
    assert_close(loss.smoothed, F.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1 * 9 / 8))
    assert_close(loss.nll, F.cross_entropy(logits, labels, reduction="sum"))
    assert loss.correct == (logits.argmax(1) == labels).sum()


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_dropout_masks_have_the_rate_and_a_mean_of_one(rate):
    torch.manual_seed(0)
    mask = dropout_mask(torch.empty(100_001, 4), rate)
    assert_close((mask == 0).float().mean(0), torch.full((4,), rate), rtol=0, atol=0.005)
    assert mask.mean().item() == pytest.approx(1, abs=0.02)
