"""The state of a search, and the plain way to choose the next hypotheses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from s2s.data.vocab import BOS, PAD


@dataclass
class Beam:
    """W hypotheses for each of the B sentences that are still being searched. An empty slot costs infinity."""

    sentences: np.ndarray  # (B,): their numbers in the batch
    nll: np.ndarray  # (B, W): minus the log-probability
    costs: np.ndarray  # (B, W): what they compete by, which for a live one is its nll
    done: np.ndarray  # (B, W): finished or empty
    tokens: np.ndarray  # (B, W): the last of each, which is PAD after the end

    @classmethod
    def start(cls, count: int) -> "Beam":
        zeros = np.zeros((count, 1), np.float32)
        return cls(np.arange(count), zeros, zeros, np.zeros((count, 1), bool), np.full((count, 1), BOS))

    def select(self, keep: np.ndarray) -> "Beam":
        return Beam(*(part[keep] for part in vars(self).values()))

    def owners(self) -> np.ndarray:
        """The sentence of each live hypothesis."""
        return self.sentences[np.nonzero(~self.done)[0]]

    def live_rows(self) -> np.ndarray:
        """(B, W): each live hypothesis's row in the log-probabilities."""
        return np.cumsum(~self.done).reshape(self.done.shape) - 1


class Choice(NamedTuple):
    """The next hypotheses, each (B, W). A finished one is carried on with the token PAD."""

    parents: np.ndarray
    tokens: np.ndarray
    costs: np.ndarray


def choose_cheapest(beam: Beam, values: np.ndarray, ids: np.ndarray, size: int) -> Choice:
    """Live hypotheses offer their likeliest extensions, finished ones offer themselves, and the cheapest survive."""
    offers, live = values.shape[1], ~beam.done
    costs: np.ndarray = np.full((*live.shape, offers), np.inf, np.float32)
    tokens: np.ndarray = np.full(costs.shape, PAD)
    costs[..., 0] = beam.costs
    costs[live], tokens[live] = beam.costs[live, None] - values, ids
    costs, tokens = costs.reshape(len(live), -1), tokens.reshape(len(live), -1)
    order = np.argsort(costs, axis=1, kind="stable")[:, :size]
    rows = np.arange(len(live))[:, None]
    return Choice(order // offers, tokens[rows, order], costs[rows, order])
