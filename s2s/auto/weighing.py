"""Fits the members' weights, and the probabilities, to validation rows.

Both fits ask that each candidate's probability match whether it is right. Priors keep a few rows from deciding much.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from s2s.auto.answers import BEAM, Answerer
from s2s.auto.words import Word, WordRows
from s2s.inference.results import Translation
from s2s.model.description import Calibration
from s2s.text.known import WordKey

_USUAL = Calibration(scale=0.8, rival=-3.0)
_SCALE_SPREAD, _RIVAL_SPREAD = 0.4, 2.0  # the priors' deviations; a scale's is of its logarithm
_USUAL_DOUBT, _DOUBT_SPREAD = 0.25, 1.0
_ABSENT = -1e4  # the log-probability of an empty place in a beam


def _minimum(cost: Callable[[np.ndarray], float], size: int) -> np.ndarray:
    """By compass search from 0, which is enough for a handful of numbers."""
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
    """Of the N words that were searched."""

    words: Sequence[Word]
    results: Sequence[Translation]
    right: np.ndarray  # (N, K): how often each is right
    counts: np.ndarray  # (N, 1): out of how many times

    @classmethod
    def of(cls, rows: WordRows, words: Sequence[Word], results: Sequence[Translation]) -> "Candidates":
        searched = [(word, result) for word, result in zip(words, results, strict=True) if result.tokens]
        right = np.zeros((len(searched), BEAM))
        for row, (word, result) in zip(right, searched, strict=True):
            row[: len(result.alternatives)] = [rows.credit(word, other.text) for other in result.alternatives]
        counts = np.array([rows.count(word) for word, _ in searched]).reshape(-1, 1)
        return cls([word for word, _ in searched], [result for _, result in searched], right, counts)

    def places(self) -> list[tuple[int, int]]:
        ranks = ((n, k, other) for n, result in enumerate(self.results) for k, other in enumerate(result.alternatives))
        return [(n, k) for n, k, other in ranks if other.finished]

    def fit(self, features: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, float]:
        """For log-probabilities (N, K, F): a scale for each of the F, and the rival's logit."""

        def scales_and_rival(point: np.ndarray) -> tuple[np.ndarray, float]:
            return usual * np.exp(_SCALE_SPREAD * point[1:]), _USUAL.rival + _RIVAL_SPREAD * float(point[0])

        def cost(point: np.ndarray) -> float:
            scales, rival = scales_and_rival(point)
            chances = Calibration(1.0, rival).probabilities(features @ scales)
            return _cross_entropy(chances, self.right, self.counts) + float(point @ point) / 2

        return scales_and_rival(_minimum(cost, 1 + len(usual)))


def fitted_weights(answerer: Answerer, candidates: Candidates) -> list[float]:
    """They sum to 1. Members of one design and direction share a weight."""
    places, members = candidates.places(), [member for member, _ in answerer.voices]
    pairs = []
    for n, own in itertools.groupby(places, key=lambda place: place[0]):
        pairs += answerer.forced_each(
            candidates.words[n], [candidates.results[n].alternatives[k].tokens for _, k in own]
        )
    scores = np.full((*candidates.right.shape, len(members)), _ABSENT)
    for place, own in zip(places, answerer.by_member(pairs), strict=True):
        scores[place] = own.clip(_ABSENT)
    designs = [(member.model, member.backward) for member in members]
    belongs = np.array([[design == kind for kind in dict.fromkeys(designs)] for design in designs], float)
    scales, _ = candidates.fit(scores @ belongs, np.full(belongs.shape[1], _USUAL.scale / len(members)))
    weights = belongs @ scales
    return [max(0.001, round(weight, 3)) for weight in (weights / weights.sum()).tolist()]


def fitted_calibration(candidates: Candidates) -> Calibration:
    scores = np.full((*candidates.right.shape, 1), _ABSENT)
    for n, k in candidates.places():
        scores[n, k] = candidates.results[n].alternatives[k].logprob
    scales, rival = candidates.fit(scores, np.array([_USUAL.scale]))
    return Calibration(round(float(scales[0]), 3), round(rival, 3))


def fitted_doubt(words: Sequence[Word], taught: Mapping[WordKey, Word]) -> float:
    """For words of running text that the table answers: an answer seen k times in n is right with k / (n + doubt)."""
    seen = np.array([[own.targets[own.commonest], own.targets.total()] for own in (taught[w.key] for w in words)])
    right = np.array([word.targets[taught[word.key].commonest] for word in words])
    counts = np.array([word.targets.total() for word in words])

    def doubt(point: np.ndarray) -> float:
        return float(_USUAL_DOUBT * np.exp(_DOUBT_SPREAD * point[0]))

    def cost(point: np.ndarray) -> float:
        return _cross_entropy(seen[:, 0] / (seen[:, 1] + doubt(point)), right, counts) + float(point @ point) / 2

    return doubt(_minimum(cost, 1)) if words else _USUAL_DOUBT
