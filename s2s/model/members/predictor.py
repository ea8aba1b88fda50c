"""The ensemble's predictor. Some members search jointly; the rest, including all right-to-left ones, then rescore."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.beams import Scores, TapedBeam, weighted_sum
from s2s.backends.cpu.tape import Tape
from s2s.config.members import Member
from s2s.data.batches import SourceBatch
from s2s.data.vocab import PAD
from s2s.model.flipping import flipped_source, target_flipper
from s2s.model.interface import JointState, Prediction, Predictor, SearchState
from s2s.model.recordings import Recordings
from s2s.model.taping import TapedSource

MemberWithPredictor = tuple[Member, Predictor[SourceBatch]]


def member_logprobs(
    pair: MemberWithPredictor, source: SourceBatch, target: Tensor, owners: Tensor | None = None
) -> Tensor:
    """Returns token log-probabilities (T, B) in reading order, with 0 at padding. `owners` maps targets to sources."""
    member, predictor = pair
    flip = target_flipper(target) if member.backward else torch.nn.Identity()
    source, ordered = flipped_source(source) if member.backward else source, flip(target)
    logprobs = predictor.recorded_logprobs(source, ordered, owners)
    if logprobs is None:
        logprobs = predictor.token_logprobs(source if owners is None else source.select(owners), ordered, False)[0]
    return flip(logprobs).masked_fill(target == PAD, 0)


class Weights(NamedTuple):
    """The members' weights for usual sources and for long ones, from `MembersConfig.weights`."""

    table: Tensor  # (2, members)
    longest_usual: int  # a source is long if it has more positions than this, counting any end marker

    def of(self, lengths: Tensor) -> Tensor:
        """Returns the weights (B, members) for sources of these lengths."""
        return self.table[(lengths > self.longest_usual).long()]

    def normalized_over(self, members: list[int]) -> "Weights":
        """Returns the weights of only these members, normalised to sum to 1."""
        subset = self.table[:, members]
        return self._replace(table=subset / subset.sum(1, keepdim=True))


@dataclass(frozen=True)
class _WeightsState(SearchState):
    weights: Tensor  # (N, searching members)

    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        return type(self)(self.weights[rows])

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        return [self.weights], []


def _joint_recordings(members: Sequence[Recordings], weights: Weights) -> Recordings:
    def search(tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        def weight_of(number: int) -> Value:
            return tape.floats(lambda job: weights.of(job.source.lengths)[:, number].numpy(), source.rows, 1)

        steps = [(weight_of(k), member.record_search(tape, source, beam, listed)) for k, member in enumerate(members)]
        return lambda: weighted_sum(tape, [(tape.gathered(weight, beam.owners), step()) for weight, step in steps])

    return Recordings(members[0].runtime, search, None, members[0].vocabulary)


class MembersPredictor(Predictor[SourceBatch]):
    """Predicts the weighted mean of log-probabilities. It is not renormalised, so it is low where members disagree."""

    def __init__(self, members: Sequence[MemberWithPredictor], weights: Weights) -> None:
        self.members, self.weights = members, weights
        self.searchers = [k for k, (member, _) in enumerate(members) if member.searches]
        self.rescorers = [k for k, (member, _) in enumerate(members) if not member.searches]
        self.searching = [members[k][1] for k in self.searchers]
        self.step_weights = weights.normalized_over(self.searchers)
        self.rescores = bool(self.rescorers)
        recordings = [predictor.recordings for predictor in self.searching if predictor.recordings]
        if len(recordings) == len(self.searchers):
            self.recordings = _joint_recordings(recordings, self.step_weights)

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> SearchState:
        weights = _WeightsState(self.step_weights.of(source.lengths))
        return JointState([weights, *(predictor.start(source) for predictor in self.searching)])

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, JointState)
        first, *states = state.members
        assert isinstance(first, _WeightsState)
        steps = [member.step(part, tokens, rows) for member, part in zip(self.searching, states, strict=True)]
        weights = first.weights.t()[..., None]
        attention = (weights * torch.stack([step.attention for step in steps])).sum(0)
        logprobs = steps[0].logprobs
        if len(logprobs):
            weights = weights if rows is None else weights[:, rows]
            logprobs = (weights * torch.stack([step.logprobs for step in steps])).sum(0)
        return Prediction(logprobs, attention, JointState([first, *(step.state for step in steps)]))

    def _weighted(self, members: Sequence[int], source: SourceBatch, target: Tensor, owners: Tensor | None) -> Tensor:
        weights = self.weights.of(source.lengths if owners is None else source.lengths[owners])
        terms = [weights[:, k] * member_logprobs(self.members[k], source, target, owners) for k in members]
        return torch.stack(terms).sum(0)

    def token_logprobs(self, source: SourceBatch, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        steps = self.force_decode(source, target, rows=target.new_empty(0)) if with_attention else ()
        return self._weighted(range(len(self.members)), source, target, None), [step.attention for step in steps]

    def rescore(self, source: SourceBatch, owners: Tensor, target: Tensor, searched: Tensor) -> Tensor:
        search_weight = self.weights.of(source.lengths[owners])[:, self.searchers].sum(1)
        return search_weight * searched + self._weighted(self.rescorers, source, target, owners).sum(0)
