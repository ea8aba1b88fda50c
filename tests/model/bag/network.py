"""Output token t attends to the source by position alone, and is predicted from what it finds and the token before."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from s2s.model.interface import Network, Prediction, Predictor, SearchState


@dataclass
class BagState(SearchState):
    source: Tensor  # (N, S, E)
    padding: Tensor  # (N, S)
    step: int

    def reorder(self, rows, sentences=None):
        return BagState(self.source[rows], self.padding[rows], self.step)


class BagPredictor(Predictor):
    def __init__(self, network):
        self.network = network

    def start(self, source, shortlists=None):
        padding = torch.arange(len(source.tokens)) >= source.lengths[:, None]
        return BagState(self.network.embeddings["source"][source.tokens.t()], padding, 0)

    def step(self, state, tokens, rows=None):
        distances = (torch.arange(state.padding.shape[1]) - state.step).abs()
        attention = (-4.0 * distances).masked_fill(state.padding, -torch.inf).softmax(-1)
        hidden = (attention[..., None] * state.source).sum(1) + self.network.embeddings["target"][tokens]
        logprobs = self.network.output(hidden if rows is None else hidden[rows]).log_softmax(-1)
        return Prediction(logprobs, attention, BagState(state.source, state.padding, state.step + 1))


class BagNetwork(Network):
    def __init__(self, config, sizes):
        super().__init__(config, sizes)
        counts = {"source": sizes.sources[0], "target": sizes.target}
        self.embeddings = nn.ParameterDict({side: torch.empty(n, config.bag_size) for side, n in counts.items()})
        self.output = nn.Linear(config.bag_size, sizes.target)

    def initialize(self, config):
        for weight in self.parameters():
            nn.init.normal_(weight, 0, 0.1)

    def predictor(self, backend):
        return BagPredictor(self)
