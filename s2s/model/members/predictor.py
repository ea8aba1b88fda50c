"""The forward members search together. The backward ones then score what they have found."""

from collections.abc import Sequence

import torch
from torch import Tensor

from s2s.config.members import Member
from s2s.data.batches import SourceBatch
from s2s.data.vocab import PAD
from s2s.model.flipping import flipped_source, target_flipper
from s2s.model.interface import JointState, Prediction, Predictor, SearchState

Voice = tuple[Member, Predictor[SourceBatch]]


def member_logprobs(voice: Voice, source: SourceBatch, target: Tensor) -> Tensor:
    """(T, B), in the targets' own order, and 0 at padding."""
    member, predictor = voice
    if member.backward:
        flip = target_flipper(target)
        logprobs = flip(predictor.token_logprobs(flipped_source(source), flip(target), False)[0])
    else:
        logprobs = predictor.token_logprobs(source, target, False)[0]
    return logprobs.masked_fill(target == PAD, 0)


class MembersPredictor(Predictor[SourceBatch]):
    """The weights sum to 1. The weighted sum is not normalised again, so it is low where the members disagree."""

    def __init__(self, voices: Sequence[Voice]) -> None:
        self.voices = voices
        self.forward = [voice for voice in voices if not voice[0].backward]
        self.backward = [voice for voice in voices if voice[0].backward]
        self.forward_weight = sum(member.weight for member, _ in self.forward)
        self.rescores = bool(self.backward)

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> SearchState:
        return JointState([predictor.start(source) for _, predictor in self.forward])

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, JointState)
        steps = [own.step(part, tokens, rows) for (_, own), part in zip(self.forward, state.members, strict=True)]
        shares = [member.weight / self.forward_weight for member, _ in self.forward]
        attention = torch.stack([share * step.attention for share, step in zip(shares, steps, strict=True)]).sum(0)
        logprobs = steps[0].logprobs
        if len(logprobs):
            logprobs = torch.stack([share * step.logprobs for share, step in zip(shares, steps, strict=True)]).sum(0)
        return Prediction(logprobs, attention, JointState([step.state for step in steps]))

    def _weighted(self, voices: Sequence[Voice], source: SourceBatch, target: Tensor) -> Tensor:
        return torch.stack([voice[0].weight * member_logprobs(voice, source, target) for voice in voices]).sum(0)

    def token_logprobs(self, source: SourceBatch, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        steps = self.follow(source, target, rows=target.new_empty(0)) if with_attention else ()
        return self._weighted(self.voices, source, target), [step.attention for step in steps]

    def rescore(self, source: SourceBatch, target: Tensor, searched: Tensor) -> Tensor:
        return self.forward_weight * searched + self._weighted(self.backward, source, target).sum(0)
