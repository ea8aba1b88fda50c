"""The forward members search together. The backward ones then score what they have found."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from s2s.backends.cpu.beams import Scores, TapedBeam, weighted_sum
from s2s.backends.cpu.tape import Tape
from s2s.config.members import Member
from s2s.data.batches import SourceBatch
from s2s.data.vocab import PAD
from s2s.model.flipping import flipped_source, target_flipper
from s2s.model.interface import JointState, Prediction, Predictor, SearchState
from s2s.model.recordings import Recordings
from s2s.model.taping import TapedSource

Voice = tuple[Member, Predictor[SourceBatch]]


def member_logprobs(voice: Voice, source: SourceBatch, target: Tensor, owners: Tensor | None = None) -> Tensor:
    """(T, B), in the targets' own order, and 0 at padding. `owners` may name each target's source."""
    member, predictor = voice
    flip = target_flipper(target) if member.backward else torch.nn.Identity()
    source, own = flipped_source(source) if member.backward else source, flip(target)
    logprobs = predictor.recorded_logprobs(source, own, owners)
    if logprobs is None:
        logprobs = predictor.token_logprobs(source if owners is None else source.select(owners), own, False)[0]
    return flip(logprobs).masked_fill(target == PAD, 0)


def _joint_recordings(members: Sequence[tuple[float, Recordings]]) -> Recordings:
    def search(tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        steps = [(share, own.record_search(tape, source, beam, listed)) for share, own in members]
        return lambda: weighted_sum(tape, [(share, step()) for share, step in steps])

    _, first = members[0]
    return Recordings(first.runtime, search, None, first.vocabulary)


class MembersPredictor(Predictor[SourceBatch]):
    """The weights sum to 1. The weighted sum is not normalised again, so it is low where the members disagree."""

    def __init__(self, voices: Sequence[Voice]) -> None:
        self.voices = voices
        self.forward = [voice for voice in voices if not voice[0].backward]
        self.backward = [voice for voice in voices if voice[0].backward]
        self.forward_weight = sum(member.weight for member, _ in self.forward)
        self.rescores = bool(self.backward)
        self.shares = [member.weight / self.forward_weight for member, _ in self.forward]
        recordings = [own.recordings for _, own in self.forward if own.recordings]
        if len(recordings) == len(self.forward):
            self.recordings = _joint_recordings(list(zip(self.shares, recordings, strict=True)))

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> SearchState:
        return JointState([predictor.start(source) for _, predictor in self.forward])

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, JointState)
        steps = [own.step(part, tokens, rows) for (_, own), part in zip(self.forward, state.members, strict=True)]
        shares = self.shares
        attention = torch.stack([share * step.attention for share, step in zip(shares, steps, strict=True)]).sum(0)
        logprobs = steps[0].logprobs
        if len(logprobs):
            logprobs = torch.stack([share * step.logprobs for share, step in zip(shares, steps, strict=True)]).sum(0)
        return Prediction(logprobs, attention, JointState([step.state for step in steps]))

    def _weighted(
        self, voices: Sequence[Voice], source: SourceBatch, target: Tensor, owners: Tensor | None = None
    ) -> Tensor:
        return torch.stack([voice[0].weight * member_logprobs(voice, source, target, owners) for voice in voices]).sum(
            0
        )

    def token_logprobs(self, source: SourceBatch, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        steps = self.follow(source, target, rows=target.new_empty(0)) if with_attention else ()
        return self._weighted(self.voices, source, target), [step.attention for step in steps]

    def rescore(self, source: SourceBatch, owners: Tensor, target: Tensor, searched: Tensor) -> Tensor:
        return self.forward_weight * searched + self._weighted(self.backward, source, target, owners).sum(0)
