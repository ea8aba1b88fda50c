"""The description of a model: everything about it except its weights."""

import pkgutil
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from s2s.config.families import family_named
from s2s.config.model import Architecture, LengthConfig
from s2s.data.codec import Codec
from s2s.model.interface import Network, Sizes
from s2s.text.known import KnownWords
from s2s.text.model import TextModel
from s2s.text.profile import Profile

REFERENCE_RANK = 5  # an n-gram's scores include the source's own probability, so only their differences mean anything


class Calibration(NamedTuple):
    """Maps log-probabilities to each output's chance of being right, by a softmax over the beam plus one logit."""

    scale: float  # multiplies the log-probabilities
    outside_logit: float  # stands for all outputs outside the beam
    is_relative: bool = False  # whether the log-probabilities count from that of the beam's `REFERENCE_RANK`
    beam_margin: float = 0.0  # the --beam-margin that it was fitted with

    def probabilities(self, logprobs: np.ndarray) -> np.ndarray:
        """Returns calibrated probabilities (..., K) for log-probabilities whose last dimension is a beam."""
        logits = self.scale * logprobs
        outside = np.full((*logits.shape[:-1], 1), self.outside_logit)
        if self.is_relative:  # a beam that is not full holds every possible output
            is_full = logits.shape[-1] >= REFERENCE_RANK
            outside += np.sort(logits)[..., -REFERENCE_RANK, None] if is_full else -np.inf
        everything = np.concatenate([logits, outside], -1)
        return np.exp(logits - np.logaddexp.reduce(everything, -1, keepdims=True, initial=-1e30))


class Report(NamedTuple):
    """The summary of the finished training run that made a model."""

    lines: list[str]  # the text, which includes the held-out scores
    schedule_share: float  # the fraction of the planned updates that were made before a limit ended the run
    data: str = ""  # the names of the training files, without their folders
    rows: int = 0
    s2s_version: str = ""


def build_network(config: Architecture, sizes: Sizes) -> Network:
    return pkgutil.resolve_name(family_named(config.family).network_class)(config, sizes)


@dataclass(frozen=True)
class Description:
    model: Architecture
    lengths: LengthConfig
    codec: Codec
    profile: Profile = Profile()
    calibration: Calibration | None = None
    known: KnownWords = KnownWords()
    report: Report | None = None

    def build(self) -> Network:
        """Returns a network with uninitialised weights."""
        codec, lengths = self.codec, self.lengths
        sizes = Sizes(
            sources=[len(vocab) for vocab in codec.source_vocabs],
            target=len(codec.output_vocab),
            positions=lengths.source_positions,
            tags=len(codec.feature_vocab or ()),
            vector=codec.vector_size,
            source_with_eos=lengths.source_with_eos,
            allowed_labels=codec.labels.allowed_ids(codec.source_vocabs[0]) if codec.labels else (),
        )
        return build_network(self.model, sizes)

    def text_model(self) -> TextModel:
        return replace(self.codec.text_model(self.model.copy, self.profile), known=self.known)

    @property
    def beam_margin(self) -> float:
        return self.calibration.beam_margin if self.calibration else 0.0

    @property
    def is_of_words(self) -> bool:
        return self.profile.unit == "words" or self.model.family == "ensemble"

    @property
    def longest_source(self) -> int | None:
        """Returns the most source tokens that the network can take, or None if there is no limit."""
        if not self.model.has_fixed_positions:
            return None
        return self.lengths.source_positions - self.lengths.source_with_eos


@dataclass(frozen=True)
class Model:
    description: Description
    network: Network
