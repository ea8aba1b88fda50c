"""Fits the members' weights, and the probabilities, to validation rows.

Both fits ask that each candidate's probability match whether it is right. Priors keep a few rows from deciding much.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from s2s.data.text import SOURCE, clean, split_tags
from s2s.inference.results import Translation
from s2s.metrics.scores import edit_distance
from s2s.model.description import Calibration, Description, Model
from s2s.run.member_scores import BEAM, EnsembleProbe, with_weights
from s2s.run.report import translate_in_time
from s2s.run.words import Word, WordRows
from s2s.training.validation import HeldOutItem, Validator

_USUAL = Calibration(scale=0.8, outside_logit=-3.0)
_USUAL_FOR_LABELS = Calibration(scale=0.9, outside_logit=2.0, is_relative=True)
_USUAL_SMOOTHING_COUNT = 0.25
_SCALE_SPREAD, _LOGIT_SPREAD = 0.4, 2.0  # the priors' deviations; that of a scale is of its logarithm
_ABSENT = -1e4  # the log-probability of an empty place in a beam


def _minimum(cost: Callable[[np.ndarray], float], size: int) -> np.ndarray:
    """Minimises by compass search from 0, which is enough for a handful of numbers."""
    point = np.zeros(size)
    least, step = cost(point), 1.0
    while step > 0.01:
        others = point + step * np.concatenate([np.eye(size), -np.eye(size)])
        costs = list(map(cost, others))
        if min(costs) < least:
            point, least = others[np.argmin(costs)], min(costs)
        else:
            step /= 2
    return point


def _cross_entropy(chances: np.ndarray, right: np.ndarray, counts: np.ndarray) -> float:
    chances = chances.clip(1e-4, 1 - 1e-4)  # so that a wrong label costs a bounded amount
    return -float((right * np.log(chances) + (counts - right) * np.log1p(-chances)).sum())


class Candidates(NamedTuple):
    """The beams of the N held-out words that were searched, with K hypotheses each."""

    items: Sequence[HeldOutItem]
    results: Sequence[Translation]
    right: np.ndarray  # (N, K): how often each hypothesis is right
    counts: np.ndarray  # (N, 1): out of how many times

    @classmethod
    def of(cls, items: Sequence[HeldOutItem], results: Sequence[Translation]) -> "Candidates":
        searched = [(item, result) for item, result in zip(items, results, strict=False) if result.tokens]
        right = np.zeros((len(searched), BEAM))
        for row, (item, result) in zip(right, searched, strict=True):
            row[: len(result.alternatives)] = [item.times_right(other.text) for other in result.alternatives]
        counts = np.array([len(item.references) for item, _ in searched]).reshape(-1, 1)
        return cls([item for item, _ in searched], [result for _, result in searched], right, counts)

    def places(self) -> list[tuple[int, int]]:
        """Lists the word and the rank of each finished hypothesis."""
        ranks = ((n, k, other) for n, result in enumerate(self.results) for k, other in enumerate(result.alternatives))
        return [(n, k) for n, k, other in ranks if other.finished]

    def nearest(self) -> "Candidates":
        """Counts each beam's nearest hypothesis as the right one, since no hypothesis of a long line may be."""
        distances = np.full(self.right.shape, np.inf)
        for n, k in self.places():
            words, references = self.results[n].alternatives[k].text.split(), itertools.chain(*self.items[n].references)
            distances[n, k] = min(edit_distance(words, reference.split()) for reference in references)
        is_nearest = distances == distances.min(1, keepdims=True)
        return self._replace(right=is_nearest / is_nearest.sum(1, keepdims=True), counts=np.ones_like(self.counts))

    def fit(self, features: np.ndarray, usual: np.ndarray, prior: Calibration = _USUAL) -> tuple[np.ndarray, float]:
        """Fits a scale to each of F kinds of log-probabilities (N, K, F), and the logit of all other outputs."""

        def scales_and_logit(point: np.ndarray) -> tuple[np.ndarray, float]:
            return usual * np.exp(_SCALE_SPREAD * point[1:]), prior.outside_logit + _LOGIT_SPREAD * float(point[0])

        def cost(point: np.ndarray) -> float:
            scales, logit = scales_and_logit(point)
            chances = Calibration(1.0, logit, prior.is_relative).probabilities(features @ scales)
            return _cross_entropy(chances, self.right, self.counts) + float(point @ point) / 2

        return scales_and_logit(_minimum(cost, 1 + len(usual)))


def _fitted_weights(probe: EnsembleProbe, candidates: Candidates, kinds: Sequence[object]) -> list[float]:
    """Returns weights that sum to 1. Members of one kind share a weight."""
    places, rows = candidates.places(), []
    for n, beam in itertools.groupby(places, key=lambda place: place[0]):
        targets = [candidates.results[n].alternatives[k].tokens for _, k in beam]
        rows.append((candidates.items[n].request, targets))
    scores = np.full((*candidates.right.shape, len(kinds)), _ABSENT)
    for place, by_member in zip(places, probe.logprobs_by_member(probe.encode(rows)), strict=True):
        scores[place] = by_member.clip(_ABSENT)
    belongs = np.array([[own == kind for kind in dict.fromkeys(kinds)] for own in kinds], float)
    usual = np.full(belongs.shape[1], _USUAL.scale / len(kinds))
    if probe.ensemble.codec.labels:  # only the ranking within each beam counts
        scales, _ = candidates.nearest().fit(scores @ belongs, usual, Calibration(1.0, -np.inf))
    else:
        scales, _ = candidates.fit(scores @ belongs, usual)
    weights = belongs @ scales
    return [max(0.001, round(weight, 3)) for weight in (weights / weights.sum()).tolist()]


def fitted_calibration(candidates: Candidates, writes_labels: bool) -> Calibration:
    prior = _USUAL_FOR_LABELS if writes_labels else _USUAL
    scores = np.full((*candidates.right.shape, 1), _ABSENT)
    for n, k in candidates.places():
        scores[n, k] = candidates.results[n].alternatives[k].logprob
    scales, logit = candidates.fit(scores, np.array([prior.scale]), prior)
    return prior._replace(scale=round(float(scales[0]), 3), outside_logit=round(logit, 3))


def _as_trained(item: HeldOutItem, validator: Validator, trained: WordRows) -> Word | None:
    text = validator.codec.config
    return trained.find(clean(item.request.text, text, SOURCE), split_tags(item.request.features, text))


def calibrated(
    model: Model,
    validator: Validator,
    trained: WordRows,
    undertrained: list[bool] | None,
    workers: int,
    seconds: float,
    margin: float,
) -> tuple[Description, list[Translation]]:
    """Fits the members' weights and the calibration, and translates as many held-out items as the time allows.

    A member that a budget has left undertrained gets a weight of its own. With None for those, nothing is fitted.
    The calibration is for a search with this beam margin.
    """
    backend, writes_labels = validator.config.device.backend, model.description.model.writes_labels
    if undertrained is None or writes_labels:  # a labeller's steps are cheap, and its calibration needs a full beam
        margin = model.description.beam_margin
    with ThreadPoolExecutor(workers) as threads:
        if undertrained is not None:
            probe = EnsembleProbe(model, backend, threads)
            new = [item for item in validator.items if not _as_trained(item, validator, trained)]
            candidates = Candidates.of(new, translate_in_time(probe.pipeline, new, seconds / 3, threads))
            kinds = [(m.model, m.backward, own) for (m, _), own in zip(probe.members, undertrained, strict=True)]
            model, seconds = with_weights(model, _fitted_weights(probe, candidates, kinds)), seconds / 3
        pipeline = EnsembleProbe(model, backend, threads, margin).pipeline
        results = translate_in_time(pipeline, validator.items, seconds, threads)
    if undertrained is None:
        return model.description, results
    calibration = fitted_calibration(Candidates.of(validator.items, results), writes_labels)._replace(
        beam_margin=margin
    )
    return replace(model.description, calibration=calibration), results


def fitted_smoothing_count(validator: Validator, trained: WordRows) -> float:
    """In running text, a target that training saw k times in n is right with the probability k / (n + this count)."""
    seen = [(item, word) for item in validator.items if (word := _as_trained(item, validator, trained))]
    if validator.is_training_data or not (seen and trained.is_running_text):
        return _USUAL_SMOOTHING_COUNT
    commonest, totals = np.array([[word.targets[word.commonest], word.targets.total()] for _, word in seen]).T
    right, counts = np.array([[item.times_right(word.commonest), len(item.references)] for item, word in seen]).T

    def cost(point: np.ndarray) -> float:
        chances = commonest / (totals + _USUAL_SMOOTHING_COUNT * np.exp(point[0]))
        return _cross_entropy(chances, right, counts) + float(point @ point) / 2

    return float(_USUAL_SMOOTHING_COUNT * np.exp(_minimum(cost, 1)[0]))
