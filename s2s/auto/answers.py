"""Asks an ensemble that is being finished about words."""

from collections.abc import Sequence

import numpy as np
import torch

from s2s.auto.words import Word
from s2s.backends import get_backend
from s2s.config.search import ScoringConfig, SearchConfig
from s2s.data.batches import padded_targets
from s2s.inference.following import Forced, batches_of
from s2s.inference.notes import NoteLog
from s2s.inference.results import Translation
from s2s.inference.scoring import ScoringPipeline
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Model
from s2s.model.ensemble import Ensemble
from s2s.model.members.predictor import MembersPredictor, member_logprobs

BEAM = SearchConfig.beam_size
_SCORED_TOGETHER = 200


class Answerer:
    """On the CPU, and without any known words."""

    def __init__(self, model: Model, backend: str) -> None:
        self.ensemble = Ensemble([model], get_backend(backend))
        (predictor,) = self.ensemble.predictors
        assert isinstance(predictor, MembersPredictor)
        self.voices = predictor.voices
        self.pipeline = TranslationPipeline(
            self.ensemble, SearchConfig.build({"nbest_size": BEAM, "known_words": False})
        )
        self.scoring = ScoringPipeline(self.ensemble, ScoringConfig.build({}), NoteLog(), attention=False)

    def translate(self, words: Sequence[Word]) -> list[Translation]:
        """As s2s.translate does by default, with the whole beam."""
        return list(self.pipeline.translate([word.request for word in words])) if words else []

    def forced(self, word: Word, target: str | Sequence[str]) -> Forced:
        return self.scoring.prepare(word.request, target, word.request.line, "a row").forced

    @torch.inference_mode()
    def by_member(self, pairs: Sequence[Forced]) -> np.ndarray:
        """(pairs, members): log-probabilities. A pair with an empty side has minus infinity."""
        scores = np.full((len(pairs), len(self.voices)), -np.inf)
        for batch in batches_of(pairs, _SCORED_TOGETHER):
            (source,) = self.ensemble.batches([pairs[k][0] for k in batch])
            target = padded_targets([pairs[k][1] for k in batch])
            scores[batch] = torch.stack([member_logprobs(voice, source, target).sum(0) for voice in self.voices], 1)
        return scores
