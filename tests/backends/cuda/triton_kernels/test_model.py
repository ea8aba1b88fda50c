"""A tiny whole model on the interpreted kernels."""

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.cuda.cudnn import flatten_weights
from s2s.config.model import DropoutConfig
from s2s.config.training import OptimizerConfig
from s2s.model.recordings import Objective
from s2s.training.optim.optimizer import Optimizer
from tests.backends.cuda.triton_kernels import INTERPRETED
from tests.backends.cuda.triton_kernels.cases import translations
from tests.helpers import random_batch, tiny_model

pytestmark = INTERPRETED

MODELS = {
    "lnlstm": {"num_layers": "1:2", "rnn_attention_in_upper_layers": True, "rnn_residual_connections": True},
    "lstm": {"layer_normalization": True, "copy": True},
    "lnggru": {"rnn_attention_num_hidden": 5},
}


def model_of(kind):
    model = tiny_model(rnn_cell_type=kind, rnn_num_hidden=6, **MODELS[kind])
    flatten_weights(model.network)
    return model


@pytest.fixture
def launched(kernels):
    """The kernels that have run."""
    launch, seen = kernels.launch, set()
    kernels.launch = lambda kernel, *given, **constants: seen.add(kernel) or launch(kernel, *given, **constants)
    return seen


def train_step(kind, backend):
    network = model_of(kind).network
    optimizer = Optimizer(dict(network.named_parameters()), OptimizerConfig(), fused=backend.name == "fused")
    dropout = DropoutConfig(rnn_dropout_states=(0, 0.2), rnn_dropout_recurrent=(0, 0.3 * (kind == "lstm")))
    loss = network.loss(backend, random_batch([(2, 1), (1, 2)], 0, network), Objective(0.1, dropout))
    loss.smoothed.backward()
    grads = {name: weight.grad.clone() for name, weight in network.named_parameters()}
    assert optimizer.step(torch.tensor(0.01), loss.smoothed)[0]
    return loss, grads, network.state_dict()


@pytest.mark.parametrize("kind", MODELS)
def test_a_training_step_equals_the_reference(kind, kernels, launched):
    assert_close(train_step(kind, CudaBackend(kernels=kernels)), train_step(kind, Backend()), rtol=1e-3, atol=1e-4)
    assert len(launched) == 5


def test_a_training_step_in_bf16_is_near_the_reference(kernels):
    found, expected = train_step("lstm", CudaBackend(torch.bfloat16, kernels)), train_step("lstm", Backend())
    assert_close(found[0].smoothed, expected[0].smoothed, rtol=0.02, atol=0)
    ours, theirs = (torch.cat([grad.flatten() for grad in result[1].values()]) for result in (found, expected))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize("kind", ["lnlstm", "lstm"])
def test_a_beam_search_equals_the_reference(kind, kernels, launched):
    model, options = model_of(kind), {"beam_size": 2, "nbest_size": 2, "max_output_length": 3}
    texts, scores = translations(model, CudaBackend(kernels=kernels), ["a b", "c"], **options)
    expected = translations(model, Backend(), ["a b", "c"], **options)
    assert texts == expected[0] and len(texts) == 4 and len(launched) == 2
    assert_close(scores, expected[1], rtol=1e-4, atol=1e-4)
