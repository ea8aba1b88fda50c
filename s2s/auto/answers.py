"""Asks an ensemble that is being finished about words."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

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
_SCORED_TOGETHER = 100


class Answerer:
    """On the CPU, and without any known words. So many batches are worked on at once as there are `workers`."""

    def __init__(self, model: Model, backend: str, workers: int = 1) -> None:
        self.workers = workers
        self.ensemble = Ensemble([model], get_backend(backend))
        (predictor,) = self.ensemble.predictors
        assert isinstance(predictor, MembersPredictor)
        self.predictor, self.voices = predictor, predictor.voices
        self.pipeline = TranslationPipeline(
            self.ensemble, SearchConfig.build({"nbest_size": BEAM, "known_words": False})
        )
        self.scoring = ScoringPipeline(self.ensemble, ScoringConfig.build({}), NoteLog(), attention=False)

    def translate(self, words: Sequence[Word]) -> list[Translation]:
        """As s2s.translate does by default, with the whole beam."""
        with ThreadPoolExecutor(self.workers) as threads:
            return list(self.pipeline.translate([word.request for word in words], searchers=threads)) if words else []

    def forced(self, word: Word, target: str | Sequence[str]) -> Forced:
        return self.scoring.prepare(word.request, target, word.request.line, "a row").forced

    def forced_each(self, word: Word, targets: Sequence[Sequence[str]]) -> list[Forced]:
        """Of tokens. The pairs share their source, so it is encoded only once."""
        source, _ = self.forced(word, targets[0])
        return [(source, source.target_vocab.encode(target)) for target in targets]

    @torch.inference_mode()
    def _by_member(self, pairs: Sequence[Forced]) -> np.ndarray:
        sources = {id(source): source for source, _ in pairs}
        numbers = {key: number for number, key in enumerate(sources)}
        (source,), target = self.ensemble.batches(list(sources.values())), padded_targets([ids for _, ids in pairs])
        owners = torch.tensor([numbers[id(own)] for own, _ in pairs])
        return torch.stack([member_logprobs(voice, source, target, owners).sum(0) for voice in self.voices], 1).numpy()

    def by_member(self, pairs: Sequence[Forced]) -> np.ndarray:
        """(pairs, members): log-probabilities. A pair with an empty side has minus infinity."""
        scores, batches = np.full((len(pairs), len(self.voices)), -np.inf), list(batches_of(pairs, _SCORED_TOGETHER))
        with ThreadPoolExecutor(self.workers) as threads:
            results = threads.map(self._by_member, ([pairs[k] for k in batch] for batch in batches))
            for batch, result in zip(batches, results, strict=True):
                scores[batch] = result
        return scores
