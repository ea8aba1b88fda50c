"""Each option is changed in turn, and every fast path must then equal the reference, or stand aside.

The cases are made from the options' declarations, so a new option that a fast path passes over fails here.
"""

import functools

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.config.common import DeviceConfig
from s2s.config.model import DropoutConfig
from s2s.config.recurrent import RecurrentConfig
from s2s.config.search import SearchConfig
from s2s.config.training import OptimizerConfig
from s2s.config.transducer import TransducerConfig
from s2s.errors import InputError
from s2s.inference.inputs import from_text
from s2s.inference.translation import TranslationPipeline
from s2s.model.ensemble import Ensemble
from s2s.search.cuda import SearchCache
from s2s.training.cpu_update import CpuUpdate
from s2s.training.optim.optimizer import Optimizer
from s2s.training.update import Update
from tests.backends.fused.test_backend import loss_and_gradients
from tests.export.test_graph import assert_agrees, pipeline_of, random_lines
from tests.helpers import random_batch, tiny_model

MODEL = {"num_layers": 2, "num_embed": 8, "rnn_attention_mhdot_heads": 2, "tags": "XYZ"}
# Values for options whose declarations offer none. Those without any have tests of their own.
VALUES = {
    "family": [],
    "encoder": [],  # the other reads arrays
    "source_factors_num_embed": [],
    "avoid_list": [],
    "allowed_outputs": [["a b", "c", "a b c d", "g g"]],
    "word_separator": [],
    "dictionary": [],
    "restrict_lexicon": [],
    "restrict_lexicon_topk": [],
    "momentum": [],
    "encoding": ["latin-1"],
    "source_language": ["de"],
    "protect_pattern": [["c"]],
    "optimizer_params": ["beta1:0.5"],
    "beam_size": [1, 70],
    "rnn_num_hidden": [12],
    "rnn_attention_mhdot_heads": [4],
}


def other_values(name, spec):
    if name in VALUES:
        return VALUES[name]
    if spec.kind.nargs == 0:
        return [not spec.default]
    if spec.kind.metavar.startswith("{"):
        return [word for word in spec.kind.metavar.strip("{}").split(",") if word != spec.default]
    for number in ("0.3", "4"):
        try:
            return [spec.kind.convert(number)]
        except ValueError:
            continue
    raise AssertionError(f"give {name} an entry in VALUES")


def changes(group):
    cases = [{name: value} for name, spec in group.declared().items() for value in other_values(name, spec)]
    return pytest.mark.parametrize("change", cases, ids=str)


def assert_same_training(native, network, dropout):
    batch = random_batch([(3, 4), (6, 2)], 0, network)
    results = [loss_and_gradients(network, backend, batch, dropout) for backend in (native, Backend())]
    assert_close(*results, rtol=1e-3, atol=1e-4)


def assert_same_searches(native, model, **options):
    model.network.requires_grad_(False)
    config = SearchConfig.build({"seed": 1, "max_output_length": 6} | options)
    plain, in_c, as_on_a_gpu = (Ensemble([model], backend) for backend in (Backend(), native, Backend()))
    as_on_a_gpu.search_cache = SearchCache(as_on_a_gpu, DeviceConfig())
    requests = [from_text(line, plain.codec, "") for line in random_lines(plain.codec, [4, 1, 8])]

    def found(ensemble):
        results = TranslationPipeline(ensemble, config).translate(requests)
        return [(other.text, other.score) for result in results for other in result.alternatives]

    expected = [(text, pytest.approx(score, abs=1e-3)) for text, score in found(plain)]
    assert expected and found(as_on_a_gpu) == expected
    assert config.fast or found(in_c) == expected  # --fast rounds


@changes(RecurrentConfig)
def test_an_option_of_the_architecture(change, native):
    model = tiny_model(**MODEL | change)
    assert_same_training(native, model.network, DropoutConfig())
    assert_same_searches(native, model)
    pipeline, attention = pipeline_of(model, max_output_length=6), change.get("rnn_attention_type")
    if attention in ("mhdot", "location", "fixed", "coverage"):
        with pytest.raises(InputError, match=f"--rnn-attention-type {attention} cannot be exported"):
            assert_agrees(pipeline)
    else:
        assert_agrees(pipeline, batches=([4, 2],))


@changes(TransducerConfig)
def test_an_option_of_the_transducer(change, native):
    model = tiny_model(family="transducer", **MODEL | change)
    assert_same_training(native, model.network, DropoutConfig())
    assert_same_searches(native, model)
    assert_agrees(pipeline_of(model, max_output_length=6), batches=([4, 2],))


@changes(DropoutConfig)
@pytest.mark.parametrize("family", ["recurrent", "transducer"])
def test_a_dropout(change, family, native):
    assert_same_training(native, tiny_model(family=family, **MODEL).network, DropoutConfig.build(change))


@changes(SearchConfig)
def test_an_option_of_the_search(change, native):
    assert_same_searches(native, tiny_model(**MODEL), **change)


@changes(OptimizerConfig)
@pytest.mark.parametrize("base", [{}, {"optimizer": "adamw", "weight_decay": 0.2, "weight_average_decay": 0.9}])
def test_an_option_of_the_optimizer(change, base, library):
    def trained(path):
        noise = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
        weights, config = {"matrix": noise(130, 70), "bias": noise(4)}, OptimizerConfig.build(base | change)
        average = {name: weight.clone() for name, weight in weights.items() if config.weight_average_decay}
        optimizer = Optimizer(weights, config, fused=path != "plain")
        update = (
            CpuUpdate(optimizer, average, library) if path == "C" and optimizer.fused else Update(optimizer, average)
        )
        for size in (0.001, torch.nan, 3.0, 0.1):
            for weight in weights.values():
                weight.grad = size * noise(weight.shape)
            update(torch.tensor([3.0, 2.0, 1.0], dtype=torch.float64), 5, torch.tensor(0.1))
        return update.state()

    for path in ("fused", "C"):
        assert_close(trained(path), trained("plain"), rtol=1e-4, atol=1e-5)
