"""How much attention each source position has had, as a vector of size D (Tu et al., 2016)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.backends.reference import Backend
from s2s.config.model import ModelConfig
from s2s.layers import Linear, optional_norm
from s2s.rnn import Cell

# Coverage (B, K, S, D), queries (B, K, Q) and attention weights (B, K, S, 1) to the next coverage.
Update = Callable[[Tensor, Tensor, Tensor], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "softrelu": F.softplus,
}


class Coverage(nn.Module):
    """The plain count: a sum of attention weights."""

    size = 1

    def bind(self, backend: Backend, states: Tensor) -> Update:
        return lambda coverage, queries, weights: coverage + weights


class FertilityCoverage(Coverage):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.most = config.rnn_attention_coverage_max_fertility
        self.fertility = Linear(config.rnn_num_hidden, 1, bias=False)

    def bind(self, backend: Backend, states: Tensor) -> Update:
        fertility = self.most * self.fertility(states).sigmoid()[:, None]
        return lambda coverage, queries, weights: coverage + weights / fertility


class GruCoverage(Coverage):
    def __init__(self, config: ModelConfig, query_size: int) -> None:
        super().__init__()
        self.size = config.rnn_attention_coverage_num_hidden
        self.parts = [config.rnn_num_hidden, query_size, 1]
        self.cell = Cell("lnggru" if config.layer_normalization else "gru", sum(self.parts), self.size)

    def bind(self, backend: Backend, states: Tensor) -> Update:
        cell, recurrent = self.cell.weights(), self.cell.recurrent.in_loop(backend)
        for_source, for_query, for_weight = cell.input_weight.split(self.parts, 1)
        source = F.linear(states, for_source, cell.input_bias)[:, None]

        def update(coverage: Tensor, queries: Tensor, weights: Tensor) -> Tensor:
            a = source + F.linear(queries, for_query)[:, :, None] + weights * for_weight[:, 0]
            h = coverage.flatten(0, 2)
            return backend.cell(cell, a.flatten(0, 2), recurrent(h), (h,))[0].view_as(coverage)

        return update


class ActivationCoverage(Coverage):
    def __init__(self, config: ModelConfig, query_size: int) -> None:
        super().__init__()
        self.size = size = config.rnn_attention_coverage_num_hidden
        self.activation = _ACTIVATIONS[config.rnn_attention_coverage_type]
        self.source = Linear(config.rnn_num_hidden, size, bias=False)
        self.query = Linear(query_size, size, bias=False)
        self.attention = Linear(1, size, bias=False)
        self.previous = Linear(size, size, bias=False)
        # Sockeye normalises only a coverage of size 1, which makes it a constant. Its models depend on that.
        self.norm = optional_norm(config.layer_normalization and size == 1, size)

    def bind(self, backend: Backend, states: Tensor) -> Update:
        source = self.source(states)[:, None]

        def update(coverage: Tensor, queries: Tensor, weights: Tensor) -> Tensor:
            total = source + self.query(queries)[:, :, None] + self.attention(weights) + self.previous(coverage)
            return self.activation(self.norm(total))

        return update


def make_coverage(config: ModelConfig, query_size: int) -> Coverage:
    match config.rnn_attention_coverage_type:
        case "count":
            return Coverage()
        case "fertility":
            return FertilityCoverage(config)
        case "gru":
            return GruCoverage(config, query_size)
        case _:
            return ActivationCoverage(config, query_size)
