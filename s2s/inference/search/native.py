"""Plain search by a backend that takes its steps without Python. It finds what `PlainSearch` finds."""

import contextlib
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from s2s.backends.protocols import WIDEST_BEAM, BeamPool, BeamPoolPlan
from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD
from s2s.inference.ensemble import Ensemble
from s2s.inference.search.task import SearchResult, Task, shortlists_of, traced_back

MAX_STEPS = 4096
_STEPS_AT_ONCE = 32  # signals are handled in between


class _Room(NamedTuple):
    sentences: int
    positions: int
    steps: int
    list_length: int


_SMALL = _Room(16, 64, 256, 0)  # setting up a pool costs as much as searching a sentence, so ones of this size are kept
_MAX_KEPT_LOGITS = 2**22


class NativeSearch:
    """Several threads may use it at once."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig) -> None:
        self.ensemble, self.config, self.network = ensemble, config, ensemble.models[0].network
        self.keeps = _SMALL.sentences * config.beam_size * len(ensemble.codec.target_vocab) <= _MAX_KEPT_LOGITS
        self.idle = deque[BeamPool](maxlen=2)

    def supports(self, tasks: Sequence[Task]) -> bool:
        config, decoders = self.config, self.ensemble.decoders
        plain = config.beam_size <= WIDEST_BEAM and not config.cost.softmax_temperature
        unruled = all(task.rules is None and task.limit <= MAX_STEPS for task in tasks)
        return plain and unruled and len(decoders) == 1 and decoders[0] is not None

    def _new_pool(self, room: _Room, blank_columns: Sequence[int]) -> BeamPool:
        ensemble, config, cost = self.ensemble, self.config, self.config.cost
        beam = config.beam_size, config.beam_search_stop == "first", config.beam_prune
        penalties = cost.length_penalty_alpha, cost.length_penalty_beta, cost.brevity_penalty_weight
        plan = BeamPoolPlan(*room, *beam, *penalties, (PAD, BOS, EOS), ensemble.blank_tokens, blank_columns)
        decoder, projection = ensemble.decoders[0], self.network.output.projection
        assert decoder
        output = projection.weight if projection else None, *ensemble.output_weights[0]
        return decoder.pool(plan, self.network.embeddings.target, *output)

    def _small_pool(self) -> BeamPool:
        with contextlib.suppress(IndexError):
            return self.idle.pop()
        return self._new_pool(_SMALL, self.ensemble.blank_tokens)

    @torch.inference_mode()
    def run(self, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        """For each task, its best hypotheses, the cheapest first."""
        ensemble, limits = self.ensemble, np.array([task.limit for task in tasks])
        sources = self.network.sources(ensemble.backend, *ensemble.padded([task.source for task in tasks], 0))
        lists, blank_columns = shortlists_of(ensemble, tasks)
        room = _Room(len(tasks), sources.keys.shape[1], int(limits.max()), 0 if lists is None else lists.shape[1])
        is_small = self.keeps and all(size <= most for size, most in zip(room, _SMALL, strict=True))
        pool = self._small_pool() if is_small else self._new_pool(room, blank_columns)
        pool.begin(sources, limits, np.array([task.expected_length for task in tasks]), lists)
        del sources
        while pool.run(_STEPS_AT_ONCE):
            pass
        found = [traced_back(*pool.result(k), self.config.nbest_size) for k in range(len(tasks))]
        if is_small:
            self.idle.append(pool)
        return found
