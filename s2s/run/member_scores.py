"""Runs an ensemble that is still being put together, and gives each member's own scores."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import torch

from s2s.backends import get_backend
from s2s.config.members import MembersConfig
from s2s.config.search import ScoringConfig, SearchConfig
from s2s.data.batches import padded_targets
from s2s.inference.forced_decoding import Forced, batches_of
from s2s.inference.notes import NoteLog
from s2s.inference.results import Request
from s2s.inference.scoring import ScoringPipeline
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Model
from s2s.model.ensemble import Ensemble
from s2s.model.members.network import MembersNetwork, join_members
from s2s.model.members.predictor import MembersPredictor, member_logprobs

BEAM = SearchConfig.beam_size
_SCORED_TOGETHER = 100


def with_weights(model: Model, weights: Sequence[float]) -> Model:
    config, network = model.description.model, model.network
    assert isinstance(config, MembersConfig) and isinstance(network, MembersNetwork)
    members = tuple(m._replace(weight=weight) for m, weight in zip(config.ensemble_members, weights, strict=True))
    description = replace(model.description, model=replace(config, ensemble_members=members))
    return Model(description, join_members(description, [member for _, member in network.each()]))


class EnsembleProbe:
    """Translates and scores with an ensemble on the CPU, while its weights and calibration are being fitted.

    `pipeline` returns every hypothesis of the usual beam, and searches with `margin` as its --beam-margin.
    """

    def __init__(self, model: Model, backend: str, threads: Executor, margin: float = 0.0) -> None:
        self.threads = threads
        self.ensemble = Ensemble([model], get_backend(backend))
        (predictor,) = self.ensemble.predictors
        assert isinstance(predictor, MembersPredictor)
        self.members = predictor.members
        self.pipeline = TranslationPipeline(
            self.ensemble, SearchConfig.build({"nbest_size": BEAM, "beam_margin": margin})
        )
        self.scoring = ScoringPipeline(self.ensemble, ScoringConfig.build({}), NoteLog(), attention=False)

    def encode(self, rows: Iterable[tuple[Request, Sequence[Sequence[str]]]]) -> list[Forced]:
        """Pairs each source with each of its tokenized targets."""
        pairs = []
        for request, targets in rows:
            source = self.scoring.prepare(request, targets[0], request.line, "a row").source
            pairs += [(source, target) for target in targets]
        return self.scoring.forced(pairs)

    @torch.inference_mode()
    def _score_batch(self, pairs: Sequence[Forced]) -> np.ndarray:
        """Pairs that share a source have it encoded only once."""
        sources = {id(source): source for source, _ in pairs}
        numbers = {key: number for number, key in enumerate(sources)}
        (batch,), target = self.ensemble.batches(list(sources.values())), padded_targets([ids for _, ids in pairs])
        owners = torch.tensor([numbers[id(source)] for source, _ in pairs])
        return torch.stack([member_logprobs(own, batch, target, owners).sum(0) for own in self.members], 1).numpy()

    def logprobs_by_member(self, pairs: Sequence[Forced]) -> np.ndarray:
        """Returns log-probabilities (pairs, members). A pair with an empty side has minus infinity."""
        scores, batches = np.full((len(pairs), len(self.members)), -np.inf), list(batches_of(pairs, _SCORED_TOGETHER))
        results = self.threads.map(self._score_batch, ([pairs[k] for k in batch] for batch in batches))
        for batch, result in zip(batches, results, strict=True):
            scores[batch] = result
        return scores
