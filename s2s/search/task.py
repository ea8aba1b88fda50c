"""The inputs and results that all search implementations share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from s2s.backends.cpu.beams import OutputTree
from s2s.data.vocab import EOS, PAD
from s2s.model.ensemble import Ensemble, Source
from s2s.search.allowed import AllowedOutputs
from s2s.search.constraints import MatchState
from s2s.search.guided import Rules
from s2s.search.shortlists import SPECIAL

Poll = Callable[[], object]  # called periodically during long work; it cancels the work by raising
Choices = Sequence[Sequence[Sequence[int]]]  # (T, 2, K): each step's tokens, and their parents' beam slots


def never_cancel() -> None:
    """Does nothing. This is the default `Poll`, for work that is never cancelled."""


@dataclass
class Task:
    source: Source
    limit: int  # the maximum number of steps
    expected_length: float
    rules: Rules | None = None  # for sampling or phrases; None for ordinary beam search
    words: np.ndarray | None = None  # a shortlist; either all tasks of a batch have one, or none does
    allowed: AllowedOutputs | None = None  # all tasks of a batch have the same


class SearchResult(NamedTuple):
    ids: list[int]  # without the end marker
    cost: float
    nll: float
    finished: bool
    attention: np.ndarray | None  # (steps taken, source positions)
    state: MatchState | None  # the final state of phrase matching, if the task has rules
    outdone: bool = False  # whether the step limit cut off a likelier hypothesis
    probability: float | None = None  # the probability that the output is right, if the model is calibrated


def shortlists_of(ensemble: Ensemble, tasks: Sequence[Task]) -> tuple[np.ndarray | None, list[int]]:
    """Returns the tasks' shortlists (B, L) padded with -1, or None, and the output columns of the blank tokens."""
    given = [task.words for task in tasks if task.words is not None]
    if not given:
        return None, ensemble.blank_tokens
    lists = np.full((len(tasks), max(map(len, given))), -1)
    for row, words in zip(lists, given, strict=True):
        row[: len(words)] = words
    return lists, [len(SPECIAL) + k for k in range(len(ensemble.blank_tokens))]


def tree_of(tasks: Sequence[Task]) -> OutputTree | None:
    return tasks[0].allowed.tree([task.source for task in tasks]) if tasks[0].allowed else None


def traced_back(
    costs: np.ndarray,
    nll: np.ndarray,
    choices: Choices,
    limit: int,
    count: int,
    attention: Sequence[np.ndarray] | None = None,
    states: Sequence[MatchState] | None = None,
) -> list[SearchResult]:
    """Backtracks a sentence's best hypotheses from its last beam (K,) and each step's choices and attention (K, S)."""
    filled = [slot for slot in costs.argsort(kind="stable").tolist() if math.isfinite(costs[slot])]
    cut_off = []
    if len(choices) >= limit:
        cut_off = [nll[slot] for slot in filled if choices[limit - 1][0][slot] not in (PAD, EOS)]
    found = []
    for last in filled[:count]:
        ids, slots, slot = [], [], last
        for tokens, parents in reversed(choices):
            token, slot = tokens[slot], parents[slot]
            if token != PAD:  # a finished hypothesis is extended with PAD
                ids.append(token)
                slots.append(slot)
        ids.reverse()
        slots.reverse()
        finished = ids[-1] == EOS
        found.append(
            SearchResult(
                ids=ids[:-1] if finished else ids,
                cost=float(costs[last]),
                nll=float(nll[last]),
                finished=finished,
                attention=None if attention is None else np.stack([attention[t][k] for t, k in enumerate(slots)]),
                state=states[last] if states else None,
                outdone=finished and any(other < nll[last] for other in cut_off),
            )
        )
    return found
