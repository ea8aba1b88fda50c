import numpy as np
import pytest
import torch
from torch.testing import assert_close

import s2s
from s2s.backends import Backend, FusedBackend
from s2s.config.model import DropoutConfig, InitConfig
from s2s.data.batches import make_batch
from s2s.model.layers import Rates, drop_embeddings
from s2s.model.recordings import Objective
from s2s.rnn import Cell, CellStep
from tests.helpers import corpus_for, random_batch, random_corpus, save_model, steps_of, tiny_model
from tests.variety import ARCHITECTURES


@pytest.mark.parametrize("backend", [FusedBackend, Backend])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_padding_and_neighbours_change_nothing(name, backend):
    options = ARCHITECTURES[name]
    network = tiny_model(**options).network.double()
    corpus = corpus_for(network, [(2, 7), (9, 1), (5, 4)])

    def outputs(indices):
        steps = steps_of(network, backend(), make_batch(corpus, np.array(indices), True))
        logprobs, attention = zip(*steps, strict=True)
        return torch.stack(logprobs)[..., : network.sizes.target], torch.stack(attention)

    together, attention = outputs([0, 1, 2])
    for index in range(3):
        alone, own = outputs([index])
        steps, positions = len(alone), own.shape[-1]
        assert_close(together[:steps, index], alone[:, 0])
        assert_close(attention[:steps, index, :positions], own[:, 0])
        assert not attention[:, index, positions:].any()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_stepwise_search_equals_whole_sequence_scoring(name, out):
    options = ARCHITECTURES[name]
    translator = s2s.Translator(save_model(tiny_model(**options), out))
    texts = "a b c d e f", "g", "c Zeta a Zeta"
    lines = [{"text": text, "factors": [text] * options.get("factors", 0), "features": "X;Z"} for text in texts]
    results = translator.translate(lines, beam_size=12, nbest_size=12, attention=True, max_output_length=6)
    for line, result in zip(lines, results, strict=True):
        scores = translator.score([line] * 12, [found.tokens for found in result.alternatives], attention=True)
        for found, score in zip(result.alternatives, scores, strict=True):
            steps = len(found.tokens) + found.finished
            assert found.logprob == pytest.approx(sum(score.token_logprobs[:steps]), abs=1e-4)
            assert found.score == pytest.approx(score.score if found.finished else -found.logprob, abs=1e-4)
            np.testing.assert_allclose(found.attention, score.attention[:steps], atol=1e-4)


def test_the_first_layer_reads_both_ways_and_upper_layers_left_to_right():
    network, batch = tiny_model().network, random_batch([(6, 1)])
    changed = batch.source._replace(tokens=batch.source.tokens.clone())
    changed.tokens[3] = 1

    def moved(network):
        before, after = (network.start(Backend(), ids)[0].memory.states[0] for ids in (batch.source, changed))
        return before != after

    assert moved(network)[:, :4].any(1).tolist() == [False] * 3 + [True] * 4
    assert moved(network)[:, 4:].any(1).tolist() == [True] * 4 + [False] * 3


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "name", ["word_dropout", "embed_dropout", "rnn_dropout_inputs", "rnn_dropout_states", "rnn_dropout_recurrent"]
)
def test_each_dropout_acts_on_its_own_side(name, side):
    network, batch = tiny_model().network, random_batch([(6, 5), (4, 4)])
    dropout = DropoutConfig(rnn_decoder_hidden_dropout=0, **{name: (0.5, 0) if side == 0 else (0, 0.5)})
    plain, dropped = (network.start(Backend(), batch.source, d)[0] for d in (None, dropout))
    assert torch.allclose(plain.memory.states, dropped.memory.states) == (side == 1)
    assert network.loss(Backend(), batch, Objective(0, dropout)).nll != network.loss(Backend(), batch).nll


def test_word_dropout_drops_whole_embeddings():
    dropped = drop_embeddings(torch.ones(20, 10, 6), Rates(word=0.5))
    assert {tuple(word) for word in dropped.flatten(0, 1).tolist()} == {(0,) * 6, (2,) * 6}


def test_input_and_state_masks_last_a_sentence_but_recurrent_ones_a_step():
    cell = tiny_model().network.decoder.layers[0]
    assert isinstance(cell, Cell)
    x, state = torch.randn(4, 14), (torch.randn(4, 8), torch.randn(4, 8))
    lasting = CellStep(cell, Backend(), 4, Rates(inputs=0.5, states=0.5))
    assert torch.equal(lasting(x, state)[0], lasting(x, state)[0])
    network, batch = tiny_model().network, make_batch(random_corpus([(3, 1)] * 4, 0), np.arange(4), True)
    dropout = DropoutConfig.build({"rnn_dropout_recurrent": 0.5})
    decoding, start = network.start(Backend(), batch.source, dropout)
    first, second = decoding.words(network.embeddings.embed_target(batch.inputs[[0, 0]]))
    assert not torch.equal(decoding.step(first, start)[0].output, decoding.step(second, start)[0].output)


def initial(cell="lstm", **options):
    network = tiny_model(tokens=map(str, range(396)), rnn_num_hidden=60, num_embed=40, rnn_cell_type=cell).network
    network.initialize(InitConfig.build(options))
    return {name: weight.detach() for name, weight in network.named_parameters()}


@pytest.mark.parametrize(
    ("options", "deviation", "bounded"),
    [
        ({}, (1 / 90) ** 0.5, True),
        ({"weight_init_scale": 12}, (4 / 90) ** 0.5, True),
        ({"weight_init_xavier_factor_type": "in"}, (1 / 120) ** 0.5, True),
        ({"weight_init_xavier_factor_type": "out"}, (1 / 60) ** 0.5, True),
        ({"weight_init_xavier_rand_type": "gaussian"}, (3 / 90) ** 0.5, False),
        ({"weight_init": "uniform"}, 3**0.5, True),
    ],
)
def test_initial_matrices(options, deviation, bounded):
    weight = initial(**options)["decoder.hidden.weight"]  # 60 x 120
    assert weight.std().item() == pytest.approx(deviation, rel=0.03)
    assert (weight.abs().max() <= 1.0001 * 3**0.5 * deviation) == bounded


def test_initial_recurrent_matrices_embeddings_and_forget_bias():
    name, eye = "decoder.layers.0.recurrent.weight", torch.eye(60)
    weight = initial()[name]
    assert_close(weight.T @ weight, 1.414**2 * eye, atol=1e-4, rtol=0)
    assert torch.equal(initial(rnn_h2h_init="orthogonal_stacked")[name], torch.cat([eye] * 4))
    assert initial(rnn_h2h_init="default")[name].abs().max() <= (6 / 300) ** 0.5
    assert initial(embed_weight_init="normal")["embeddings.target"].std().item() == pytest.approx(1 / 20, rel=0.03)
    assert initial(rnn_forget_bias=2)["decoder.layers.0.input.bias"].tolist() == [0] * 60 + [2] * 60 + [0] * 120


@pytest.mark.parametrize("cell", ["lnglstm", "lnggru"])
def test_per_gate_cells_start_at_gain_one(cell):
    weights = initial(cell, rnn_forget_bias=2)
    assert any(name.endswith(".gain") for name in weights)
    for name, weight in weights.items():
        if ".norms." in name:
            assert set(weight.tolist()) == {1 if name.endswith("gain") else 2 if name.endswith("f.offset") else 0}
