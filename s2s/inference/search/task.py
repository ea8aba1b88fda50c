"""What every search takes and returns."""

import dataclasses
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from s2s.data.vocab import EOS, PAD
from s2s.inference.ensemble import Ensemble, Source
from s2s.inference.search.constraints import MatchState
from s2s.inference.search.guided import Rules
from s2s.inference.search.shortlists import SPECIAL


@dataclass(frozen=True)
class Task:
    source: Source
    limit: int  # the most steps
    expected_length: float
    rules: Rules | None = None  # without them, the plain choice serves
    words: np.ndarray | None = None  # a shortlist; in a batch, all have one or none has

    def needs_only(self, features: Container[str]) -> bool:
        """Whether a search that knows just these optional fields can do it."""
        optional = (field.name for field in dataclasses.fields(self) if field.default is None)
        return all(name in features or getattr(self, name) is None for name in optional)


class SearchResult(NamedTuple):
    ids: list[int]  # without the end marker
    cost: float
    nll: float
    finished: bool
    attention: np.ndarray | None  # (steps taken, source positions)
    state: MatchState | None  # under rules, where it ends


def shortlists_of(ensemble: Ensemble, tasks: Sequence[Task]) -> tuple[np.ndarray | None, list[int]]:
    """Their words (B, L), filled up with -1, and the columns of the blank tokens."""
    given = [task.words for task in tasks if task.words is not None]
    if not given:
        return None, ensemble.blank_tokens
    lists = np.full((len(tasks), max(map(len, given))), -1)
    for row, words in zip(lists, given, strict=True):
        row[: len(words)] = words
    return lists, [len(SPECIAL) + k for k in range(len(ensemble.blank_tokens))]


def traced_back(
    costs: np.ndarray, nll: np.ndarray, choices: np.ndarray, count: int, attention: np.ndarray | None = None
) -> list[SearchResult]:
    """A sentence's best hypotheses, from each step's tokens and parents (T, 2, K) and attention (T, K, S)."""
    best, backwards = (
        [slot for slot in costs.argsort(kind="stable") if math.isfinite(costs[slot])],
        choices[::-1].tolist(),
    )
    found = []
    for last in best[:count]:
        path = [(PAD, last)]
        for tokens, parents in backwards:
            path.append((tokens[path[-1][1]], parents[path[-1][1]]))
        ids, slots = map(list, zip(*(pair for pair in reversed(path) if pair[0] != PAD), strict=True))
        weights = None if attention is None else attention[np.arange(len(slots)), slots]
        finished = ids[-1] == EOS
        found.append(
            SearchResult(ids[: len(ids) - finished], float(costs[last]), float(nll[last]), finished, weights, None)
        )
    return found


# Options of `SearchConfig` that act before or after the search, or reach it only through a task's fields.
OUTSIDE_SEARCH = (
    "encoding",
    "batch_size",
    "max_input_len",
    "fast",
    "strip_unknown_words",
    "replace_unknown",
    # The task's limit and expected length.
    "bucket_width",
    "max_output_length",
    "max_output_length_num_stds",
    "brevity_penalty_constant_length_ratio",
    # Its rules.
    "sample",
    "top_p",
    "seed",
    "avoid_list",
    # Its shortlist.
    "restrict_lexicon",
    "restrict_lexicon_topk",
)
