"""The final beams of a batch, as arrays. They are ranked in this form, so that only the outputs kept become objects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2s.data.vocab import EOS, PAD
from s2s.search.task import SearchResult


class FinalBeams(NamedTuple):
    """K hypotheses for each of B tasks. The fields are as in `SearchResult`, and an empty place costs infinity."""

    costs: np.ndarray  # (B, K), like the next three
    nll: np.ndarray
    finished: np.ndarray
    outdone: np.ndarray
    tokens: np.ndarray  # (B, K, T): with the end marker, and then PAD
    details: Sequence[Sequence[SearchResult]] | None = None  # the results that have the attention and the states

    @classmethod
    def traced(
        cls, costs: np.ndarray, nll: np.ndarray, choices: np.ndarray, limits: np.ndarray, count: int = 1
    ) -> "FinalBeams":
        """Does `traced_back` for a whole batch at once, from its last beams (B, K) and its choices (T, 2, B, K)."""
        steps, rows = len(choices), np.arange(len(costs))[:, None]
        filled = np.isfinite(costs)
        costs = np.where(filled, costs, np.inf)
        best = costs.argsort(1, kind="stable")[:, :count]
        firsts = rows * costs.shape[1]  # of each task's hypotheses, among all B * K
        parents, path = choices[:, 1] + firsts, [best + firsts]
        for own in parents[:0:-1]:
            path.append(own.take(path[-1]))
        slots = np.array(path[::-1]) - firsts
        tokens = np.take_along_axis(choices[:, 0], slots, 2).transpose(1, 2, 0).astype(np.int64)

        finished = (tokens == EOS).any(2) & filled[rows, best]
        at_limit = choices[np.minimum(limits, steps) - 1, 0, rows[:, 0]]
        cut_off = filled & (limits <= steps)[:, None] & (at_limit != PAD) & (at_limit != EOS)
        outdone = finished & (np.where(cut_off, nll, np.inf).min(1, keepdims=True) < nll[rows, best])
        return cls(costs[rows, best], nll[rows, best], finished, outdone, tokens)

    @classmethod
    def of(cls, beams: Sequence[Sequence[SearchResult]]) -> "FinalBeams":
        shape = len(beams), max(1, *map(len, beams))
        steps = 1 + max((len(found.ids) for beam in beams for found in beam), default=0)
        costs, nll = np.full((2, *shape), np.inf)
        (finished, outdone), tokens = np.zeros((2, *shape), bool), np.full((*shape, steps), PAD)
        for row, beam in enumerate(beams):
            for slot, found in enumerate(beam):
                costs[row, slot], nll[row, slot] = found.cost, found.nll
                finished[row, slot], outdone[row, slot] = found.finished, found.outdone
                tokens[row, slot, : len(found.ids) + found.finished] = found.ids + [EOS] * found.finished
        return cls(costs, nll, finished, outdone, tokens, beams)

    @property
    def lengths(self) -> np.ndarray:
        """Returns each hypothesis's number of tokens, without the end marker."""
        return (self.tokens != PAD).sum(2) - self.finished

    def results(self, count: int | None = None, probabilities: np.ndarray | None = None) -> list[list[SearchResult]]:
        """Returns each task's `count` best hypotheses, lowest cost first."""
        best = np.arange(len(self.costs))[:, None], self.costs.argsort(1, kind="stable")[:, :count]
        probabilities = np.full(self.costs.shape, None) if probabilities is None else probabilities
        fields = self.tokens, self.lengths, self.costs, self.nll, self.finished, self.outdone, probabilities
        beams = [
            [
                SearchResult(tokens[:length], cost, nll, finished, None, None, outdone, probability)
                for tokens, length, cost, nll, finished, outdone, probability in zip(*beam, strict=True)
                if cost < math.inf
            ]
            for beam in zip(*(field[best].tolist() for field in fields), strict=True)
        ]
        for beam, slots, details in zip(beams, best[1], self.details or (), strict=False):
            pairs = zip(beam, slots, strict=False)
            beam[:] = [own._replace(attention=details[k].attention, state=details[k].state) for own, k in pairs]
        return beams
