"""Plain search by a backend that takes its steps without Python. It finds what `PlainSearch` finds."""

import contextlib
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from s2s.backends.protocols import WIDEST_BEAM, BeamPool, BeamPoolPlan
from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.model.ensemble import Ensemble
from s2s.model.interface import OwnSearch
from s2s.search.penalties import length_penalty
from s2s.search.task import (
    Poll,
    SearchResult,
    Task,
    carry_on,
    shortlists_of,
    traced_back,
)

MAX_STEPS = 4096
_STEPS_AT_ONCE = 32  # signals are handled in between


class _Room(NamedTuple):
    sentences: int
    positions: int
    steps: int
    list_length: int


_SMALL = _Room(16, 64, 256, 0)  # setting up a pool costs as much as searching a sentence, so ones of this size are kept
_MAX_KEPT_LOGITS = 2**22


class CpuSearch:
    """For one model, without attention weights. Several threads may use it at once."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig) -> None:
        self.ensemble = ensemble
        self.config = config
        self.own: OwnSearch | None = None
        if len(ensemble.models) == 1 and config.beam_size <= WIDEST_BEAM and not config.cost.softmax_temperature:
            with torch.no_grad():
                self.own = ensemble.predictors[0].own_search()
        small_logits = _SMALL.sentences * config.beam_size * len(ensemble.codec.target_vocab)
        self.keeps = small_logits <= _MAX_KEPT_LOGITS
        self.idle = deque[BeamPool](maxlen=2)

    def supports(self, tasks: Sequence[Task]) -> bool:
        return self.own is not None and all(task.rules is None and task.limit <= MAX_STEPS for task in tasks)

    def _new_pool(self, room: _Room, blank_columns: Sequence[int]) -> BeamPool:
        assert self.own
        config = self.config
        plan = BeamPoolPlan(
            *room,
            beam_size=config.beam_size,
            stops_at_first=config.beam_search_stop == "first",
            prune=config.beam_prune,
            length_penalties=[length_penalty(words, config.cost) for words in range(1, room.steps + 1)],
            brevity_weight=config.cost.brevity_penalty_weight,
            markers=(PAD, BOS, EOS),
            blank_tokens=self.ensemble.blank_tokens,
            blank_columns=blank_columns,
            unknown=UNK,
        )
        return self.own.pool(plan)

    def _small_pool(self) -> BeamPool:
        with contextlib.suppress(IndexError):
            return self.idle.pop()
        return self._new_pool(_SMALL, self.ensemble.blank_tokens)

    @torch.inference_mode()
    def run(self, tasks: Sequence[Task], poll: Poll = carry_on) -> list[list[SearchResult]]:
        """For each task, its best hypotheses, the cheapest first."""
        assert self.own
        ensemble = self.ensemble
        limits = np.array([task.limit for task in tasks])
        lists, blank_columns = shortlists_of(ensemble, tasks)
        sources = self.own.sources(*ensemble.batches([task.source for task in tasks], lists))
        room = _Room(len(tasks), sources.keys.shape[1], int(limits.max()), 0 if lists is None else lists.shape[1])
        is_small = self.keeps and all(size <= most for size, most in zip(room, _SMALL, strict=True))
        pool = self._small_pool() if is_small else self._new_pool(room, blank_columns)
        pool.begin(sources, limits, np.array([task.expected_length for task in tasks]), lists)
        del sources
        while pool.run(_STEPS_AT_ONCE):
            poll()
        found = []
        for slot, task in enumerate(tasks):
            costs, nll, choices = pool.result(slot)
            found.append(traced_back(costs, nll, choices.tolist(), task.limit, self.config.nbest_size))
        if is_small:
            self.idle.append(pool)
        return found
