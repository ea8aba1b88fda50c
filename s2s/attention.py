"""The kinds of attention and of coverage. Each source serves K queries, so a beam shares its keys and values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.backends.reference import Backend
from s2s.config.recurrent import RecurrentConfig
from s2s.model.layers import LayerNorm, Linear, optional_norm
from s2s.rnn import Cell

# Maps coverage (B, K, S, D), queries (B, K, Q) and attention weights (B, K, S, 1) to the next coverage.
Update = Callable[[Tensor, Tensor, Tensor], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "softrelu": F.softplus,
}


class Coverage(nn.Module):
    """A vector of size D that tracks how much attention each source position has had (Tu et al., 2016).

    This base class is the `count` kind, which sums the attention weights.
    """

    size = 1

    def bind(self, backend: Backend, states: Tensor) -> Update:
        return lambda coverage, queries, weights: coverage + weights


class FertilityCoverage(Coverage):
    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.max_fertility = config.rnn_attention_coverage_max_fertility
        self.fertility = Linear(config.source_size, 1, bias=False)

    def bind(self, backend: Backend, states: Tensor) -> Update:
        fertility = self.max_fertility * self.fertility(states).sigmoid()[:, None]
        return lambda coverage, queries, weights: coverage + weights / fertility


class GruCoverage(Coverage):
    def __init__(self, config: RecurrentConfig, query_size: int) -> None:
        super().__init__()
        self.size = config.rnn_attention_coverage_num_hidden
        self.parts = [config.source_size, query_size, 1]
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
    def __init__(self, config: RecurrentConfig, query_size: int) -> None:
        super().__init__()
        self.size = size = config.rnn_attention_coverage_num_hidden
        self.activation = _ACTIVATIONS[config.rnn_attention_coverage_type]
        self.source = Linear(config.source_size, size, bias=False)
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


def make_coverage(config: RecurrentConfig, query_size: int) -> Coverage:
    match config.rnn_attention_coverage_type:
        case "count":
            return Coverage()
        case "fertility":
            return FertilityCoverage(config)
        case "gru":
            return GruCoverage(config, query_size)
        case _:
            return ActivationCoverage(config, query_size)


class Memory(NamedTuple):
    """The encoder's output for a batch, which the decoder attends to."""

    states: Tensor  # (B, S, H), zero at padding
    lengths: Tensor  # (B,)
    padding: Tensor  # (B, 1, S), true at padding
    last: Tensor  # (B, H), the state at the last real position
    features: Tensor | None = None  # (B, F), the sum of the tags' embeddings
    copy_ids: Tensor | None = None  # (B, S), the target token that copying each position gives, or PAD

    def select(self, sentences: Tensor) -> "Memory":
        return Memory._make(None if part is None else part.index_select(0, sentences) for part in self)

    def by_sentence(self, rows: Tensor) -> Tensor:
        """Reshapes (B * K, ...) to (B, K, ...)."""
        return rows.unflatten(0, (len(self.lengths), -1))

    def softmax(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(self.padding, -math.inf).softmax(-1)


class Attended(NamedTuple):
    context: Tensor  # (B, K, H)
    weights: Tensor  # (B, K, S)
    coverage: Tensor | None = None  # (B * K, S, D)


Attend = Callable[[Tensor, Tensor | None], Attended]  # takes queries (B * K, Q) and the coverage so far
Score = Callable[[Tensor], Tensor]  # maps queries (B * K, Q) to scores (B, K, S)


class Attention(nn.Module):
    """The base class. `keys` precomputes what depends only on the source; `bind` returns the per-step function."""

    def keys(self, backend: Backend, memory: Memory) -> Tensor:
        return memory.states

    def start(self, memory: Memory) -> Tensor | None:
        """Returns the initial coverage, or None if this kind of attention has no coverage."""
        return None

    def scorer(self, backend: Backend, memory: Memory, keys: Tensor) -> Score:
        raise NotImplementedError

    def bind(self, backend: Backend, memory: Memory, keys: Tensor) -> Attend:
        score, weighted_sum = self.scorer(backend, memory, keys), backend.loop_weighted_sum(memory.states)

        def attend(queries: Tensor, coverage: Tensor | None) -> Attended:
            weights = memory.softmax(score(queries))
            return Attended(weighted_sum(weights), weights)

        return attend


class MlpAttention(Attention):
    """Additive attention (Bahdanau et al., 2015), optionally with a coverage term (Tu et al., 2016)."""

    def __init__(self, config: RecurrentConfig, query_size: int) -> None:
        super().__init__()
        size = config.attention_size
        self.key = Linear(config.source_size, size, bias=False)
        self.query = Linear(query_size, size, bias=False)
        self.score = Linear(size, 1, bias=False)
        self.norm = LayerNorm(size) if config.layer_normalization else None
        self.coverage = make_coverage(config, query_size) if config.rnn_attention_type == "coverage" else None
        if self.coverage:
            self.covered = Linear(self.coverage.size, size, bias=False)

    def keys(self, backend: Backend, memory: Memory) -> Tensor:
        return self.key.through(backend, memory.states)

    def start(self, memory: Memory) -> Tensor | None:
        return memory.states.new_zeros(*memory.states.shape[:2], self.coverage.size) if self.coverage else None

    def bind(self, backend: Backend, memory: Memory, keys: Tensor) -> Attend:
        project, vector = self.query.in_loop(backend), self.score.weight[0]
        norm = self.norm.weights if self.norm else None
        if not self.coverage:
            step = backend.loop_mlp_attention(keys, memory.states, memory.lengths, vector, norm)
            return lambda queries, _: Attended(*step(memory.by_sentence(project(queries))))
        score, total = backend.loop_mlp_scores(keys, vector, norm), backend.loop_weighted_sum(memory.states)
        update = self.coverage.bind(backend, memory.states)

        def attend(queries: Tensor, coverage: Tensor | None) -> Attended:
            assert coverage is not None
            before = memory.by_sentence(coverage)
            weights = memory.softmax(score(memory.by_sentence(project(queries)), self.covered(before)))
            after = update(before, memory.by_sentence(queries), weights[..., None])
            return Attended(total(weights), weights, after.flatten(0, 1))

        return attend


class DotAttention(Attention):
    """Dot-product attention. Keys or queries of another size are projected first, and bilinear keys always are."""

    def __init__(self, config: RecurrentConfig, query_size: int) -> None:
        super().__init__()
        hidden, bilinear = config.layer_size, config.rnn_attention_type == "bilinear"
        size = hidden if bilinear else config.attention_size
        self.key = Linear(config.source_size, size, bias=False) if bilinear or size != config.source_size else None
        self.query = Linear(query_size, size, bias=False) if size != hidden or size != query_size else None
        self.scale = size**-0.5 if config.rnn_scale_dot_attention and not bilinear else 1.0

    def keys(self, backend: Backend, memory: Memory) -> Tensor:
        return (self.key.through(backend, memory.states) if self.key else memory.states) * self.scale

    def scorer(self, backend: Backend, memory: Memory, keys: Tensor) -> Score:
        project = self.query.in_loop(backend) if self.query else None
        product = backend.loop_weighted_sum(keys.mT)
        return lambda queries: product(memory.by_sentence(project(queries) if project else queries))


class MultiHeadAttention(Attention):
    """Multi-head scaled dot-product attention with no output projection. It reports the heads' mean weights."""

    def __init__(self, config: RecurrentConfig, query_size: int) -> None:
        super().__init__()
        self.heads = config.rnn_attention_mhdot_heads or 1
        self.key = Linear(config.source_size, 2 * config.source_size)  # keys, then values
        self.query = Linear(query_size, config.source_size)

    def keys(self, backend: Backend, memory: Memory) -> Tensor:
        return self.key.through(backend, memory.states)

    def _split(self, x: Tensor) -> Tensor:
        """Splits (B, n, H) into heads (B * heads, n, H / heads)."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2).flatten(0, 1)

    def bind(self, backend: Backend, memory: Memory, keys: Tensor) -> Attend:
        keys, values = map(self._split, keys.chunk(2, -1))
        product = backend.loop_weighted_sum(keys.mT * keys.shape[-1] ** -0.5)
        project, weighted_sum = self.query.in_loop(backend), backend.loop_weighted_sum(values)

        def attend(queries: Tensor, coverage: Tensor | None) -> Attended:
            scores = memory.by_sentence(product(self._split(memory.by_sentence(project(queries)))))
            weights = memory.softmax(scores.flatten(1, 2)).view_as(scores)  # (B, heads, K, S)
            context = memory.by_sentence(weighted_sum(weights.flatten(0, 1))).transpose(1, 2).flatten(2)
            return Attended(context, weights.mean(1))

        return attend


class LocationAttention(Attention):
    """Attention that scores positions from the query alone (Luong et al., 2015), which limits the source length."""

    def __init__(self, query_size: int, positions: int) -> None:
        super().__init__()
        self.location = Linear(query_size, positions)

    def scorer(self, backend: Backend, memory: Memory, keys: Tensor) -> Score:
        project = self.location.in_loop(backend)
        return lambda queries: memory.by_sentence(project(queries)[:, : memory.states.shape[1]])


class FixedAttention(Attention):
    """No attention: the context is always the encoder's last state."""

    def bind(self, backend: Backend, memory: Memory, keys: Tensor) -> Attend:
        weights = F.one_hot(memory.lengths - 1, memory.states.shape[1]).to(memory.states.dtype)

        def attend(queries: Tensor, coverage: Tensor | None) -> Attended:
            shape = torch.Size((-1, len(queries) // len(weights), -1))
            return Attended(memory.last[:, None].expand(shape), weights[:, None].expand(shape))

        return attend


def make_attention(config: RecurrentConfig, query_size: int, positions: int) -> Attention:
    match config.rnn_attention_type:
        case "mlp" | "coverage":
            return MlpAttention(config, query_size)
        case "dot" | "bilinear":
            return DotAttention(config, query_size)
        case "mhdot":
            return MultiHeadAttention(config, query_size)
        case "location":
            return LocationAttention(query_size, positions)
        case _:
            return FixedAttention()
