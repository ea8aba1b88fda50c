"""What a backend provides if it can run a whole decoder by itself.

The references are the model's own `Decoding.step`, and the plain search.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from s2s.backends.reference import CellWeights, Norm, State

WIDEST_BEAM = 64  # in a pool


class DecoderPlan(NamedTuple):
    """The weights of a decoder with MLP attention and a tanh layer on top."""

    cells: Sequence[CellWeights]
    residual: Sequence[bool]
    attends_after: int
    query_has_word: bool
    query_weight: Tensor
    score_vector: Tensor
    score_norm: Norm | None
    top_weight: Tensor
    top_bias: Tensor | None
    top_norm: Norm | None


class Sources(NamedTuple):
    """A batch, as a decoder starts on it."""

    keys: Tensor  # (B, S, A)
    values: Tensor  # (B, S, H)
    lengths: Tensor
    start: Sequence[State]
    word_suffix: Tensor | None  # (B, n): in a search, it is joined to each token's embedding


class LayerMasks(NamedTuple):
    """Dropout: (B, n) of a layer's input and state, and (T, B, H) of its candidates."""

    inputs: Tensor | None = None
    state: Tensor | None = None
    candidates: Tensor | None = None


class PoolPlan(NamedTuple):
    """The room in a `Pool`, and the rules of its search."""

    slots: int
    positions: int  # of a source
    steps: int
    list_length: int  # 0 without shortlists
    beam_size: int
    stops_at_first: bool
    prune: float
    penalty_alpha: float
    penalty_beta: float
    brevity_weight: float
    markers: tuple[int, int, int]  # padding, start and end, which have the same columns in a shortlist
    blank_tokens: Sequence[int]
    blank_columns: Sequence[int]


class Pool(Protocol):
    """The beam searches of a batch, with a slot for each sentence. It can serve one batch after another."""

    def begin(self, sources: Sources, limits: np.ndarray, expected: np.ndarray, lists: np.ndarray | None) -> None:
        """With each sentence's most steps, expected length and shortlist."""
        ...

    def run(self, steps: int) -> bool:
        """Up to so many steps. Returns whether any search goes on."""
        ...

    def result(self, slot: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last costs and nll (K,), and the tokens and parents of each step (T, 2, K)."""
        ...


# Each hypothesis's last token, its row at the step before and its sentence, to outputs (N, H) and attention (N, S).
# Before the first step there is a row for each sentence. The results hold until the next call.
SearchStep = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[Tensor, Tensor]]


class WholeDecoder(Protocol):
    def follow(self, sources: Sources, words: Tensor, masks: Sequence[LayerMasks], top_masks: Tensor | None) -> Tensor:
        """Inputs (T, B, n) to outputs (T, B, H). Gradients can be taken once."""
        ...

    def search_step(self, sources: Sources, embeddings: Tensor, most: int) -> SearchStep:
        """For up to `most` hypotheses."""
        ...

    def pool(self, plan: PoolPlan, embeddings: Tensor, projection: Tensor | None, weight: Tensor, bias: Tensor) -> Pool:
        """With the output layer, and any map before it."""
        ...
