"""The state of a beam search, and the standard way to choose the next hypotheses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from s2s.data.vocab import BOS, PAD


@dataclass
class Beam:
    """W hypotheses for each of the B sentences that are still being searched. An empty slot costs infinity."""

    sentences: np.ndarray  # (B,): their indices in the batch
    nll: np.ndarray  # (B, W): the negative log-probability
    costs: np.ndarray  # (B, W): the score to rank by, which is the nll while a hypothesis is live
    done: np.ndarray  # (B, W): finished or empty
    tokens: np.ndarray  # (B, W): each hypothesis's last token, or PAD after its end marker
    nodes: np.ndarray  # (B, W): each hypothesis's place in the tree of allowed outputs, if there is one

    @classmethod
    def start(cls, count: int) -> "Beam":
        zeros = np.zeros((count, 1), np.float32)
        return cls(np.arange(count), zeros, zeros, zeros.astype(bool), np.full((count, 1), BOS), zeros.astype(int))

    def select(self, keep: np.ndarray) -> "Beam":
        return Beam(*(part[keep] for part in vars(self).values()))

    def owners(self) -> np.ndarray:
        """Returns the sentence index of each live hypothesis."""
        return self.sentences[np.nonzero(~self.done)[0]]

    def live_rows(self) -> np.ndarray:
        """Returns (B, W): each live hypothesis's row in the log-probabilities, which omit the others."""
        return np.cumsum(~self.done).reshape(self.done.shape) - 1


class Choice(NamedTuple):
    """The next hypotheses, as three arrays (B, W). A finished hypothesis is extended with PAD."""

    parents: np.ndarray
    tokens: np.ndarray
    costs: np.ndarray


def choose_cheapest(beam: Beam, values: np.ndarray, ids: np.ndarray, size: int) -> Choice:
    """Keeps the `size` lowest-cost candidates among the finished hypotheses and the live ones' top extensions."""
    top_k, live = values.shape[1], ~beam.done
    costs: np.ndarray = np.full((*live.shape, top_k), np.inf, np.float32)
    tokens: np.ndarray = np.full(costs.shape, PAD)
    costs[..., 0] = beam.costs
    costs[live], tokens[live] = beam.costs[live, None] - values, ids
    costs, tokens = costs.reshape(len(live), -1), tokens.reshape(len(live), -1)
    order = np.argsort(costs, axis=1, kind="stable")[:, :size]
    rows = np.arange(len(live))[:, None]
    return Choice(order // top_k, tokens[rows, order], costs[rows, order])
