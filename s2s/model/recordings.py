"""A network's loss, scoring and search as programs for the C kernels. Each is recorded once, at its first use."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from s2s.backends.cpu.beams import Found, RecordedSearch, Scores, Search, TapedBeam
from s2s.backends.cpu.losses import RecordedLoss, Scored
from s2s.backends.cpu.tape import Runtime, Tape
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig
from s2s.data.batches import SourceBatch
from s2s.data.vocab import BOS, PAD
from s2s.model.taping import TapedSource, TapedTarget

_MAX_POINTS = 20_000  # a pair's source positions x target positions
_MAX_CACHED_LOSSES = 32  # per backend


class Objective(NamedTuple):
    """The settings of `Network.loss`."""

    smoothing: float = 0.0
    dropout: DropoutConfig | None = None
    generator_weight: float = 0.0
    is_sampled: bool = False  # whether each batch brings the tokens of a sampled softmax


PLAIN_LIKELIHOOD = Objective()
RecordLoss = Callable[[Tape, TapedSource, TapedTarget, Objective], Scored]
RecordSearch = Callable[[Tape, TapedSource, TapedBeam, bool], Callable[[], Scores]]


class Recorder(Protocol):
    """Writes a family's passes to a tape. They must match `Network.loss` and `Predictor.step` on the reference."""

    def loss(self, tape: Tape, source: TapedSource, target: TapedTarget, objective: Objective) -> Scored: ...

    def search(self, tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        """Records the encoder, and returns a function that records a step. `listed` turns shortlists on."""


def is_held_whole(source: SourceBatch, target: Tensor) -> bool:
    """Returns whether the pairs are short enough to score in one pass. Longer ones go step by step, to save memory."""
    return len(source.tokens) * len(target) <= _MAX_POINTS


def _record_loss(tape: Tape, record: RecordLoss, objective: Objective, has_owners: bool) -> RecordedLoss:
    return RecordedLoss(tape, record(tape, TapedSource(tape), TapedTarget(tape, has_owners), objective))


def recorded_loss(
    backend: Backend, recorder: Recorder, weights: Sequence[Tensor], objective: Objective
) -> RecordedLoss | None:
    """Returns the recorded loss, cached on the backend. The cache holds the weights, so their ids are not reused."""
    if not (runtime := backend.runtime()):
        return None
    training, cache = torch.is_grad_enabled(), backend.recordings
    key = runtime.kind, training, objective, *((id(weight), weight.requires_grad) for weight in weights)
    if not (entry := cache.get(key)):
        tape = Tape(runtime._replace(fixed_matrix=None), training)
        if len(cache) >= _MAX_CACHED_LOSSES:
            cache.clear()
        entry = cache[key] = _record_loss(tape, recorder.loss, objective, has_owners=False), weights
    return entry[0]


class _Candidates(NamedTuple):
    """A batch like `Batch`, except that several targets may share a source."""

    source: SourceBatch
    inputs: Tensor
    labels: Tensor
    positions: Tensor
    owners: Tensor


class Recordings:
    """A predictor's recorded programs for scoring and search. Several threads may use them at once."""

    def __init__(self, runtime: Runtime, search: RecordSearch, loss: RecordLoss | None, vocabulary: int) -> None:
        self.runtime, self.record_search, self.record_loss, self.vocabulary = runtime, search, loss, vocabulary
        self.searches: dict[bool, RecordedSearch] = {}

    @functools.cached_property
    def _scoring(self) -> RecordedLoss | None:
        return self.record_loss and _record_loss(Tape(self.runtime, False), self.record_loss, PLAIN_LIKELIHOOD, True)

    def token_logprobs(self, source: SourceBatch, target: Tensor, owners: Tensor | None) -> Tensor | None:
        """Returns each target token's log-probability (T, B), with 0 at padding, or None if there is no recording."""
        if not self._scoring:
            return None
        ids = target.numpy()
        inputs, places = np.concatenate([np.full_like(ids[:1], BOS), ids[:-1]]), np.flatnonzero(ids != PAD)
        owners = torch.arange(ids.shape[1], device="cpu") if owners is None else owners
        parts = map(torch.from_numpy, (inputs, ids.ravel()[places], places))
        return self._scoring.token_logprobs(_Candidates._make([source, *parts, owners]))

    def search(self, search: Search, poll: Callable[[], object]) -> Found:
        listed = search.lists is not None
        if listed not in self.searches:
            tape = Tape(self.runtime, False)
            beam = TapedBeam.on(tape)
            step = self.record_search(tape, TapedSource(tape), beam, listed)
            with tape.loop(beam.owners.rows, None):
                scores = step()
            self.searches[listed] = RecordedSearch(tape, beam, scores, self.vocabulary)
        return self.searches[listed](search, poll)
