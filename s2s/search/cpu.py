"""Beam search as a recorded program of C kernels, with no Python between steps. It gives `PlainSearch`'s results."""

from collections.abc import Sequence

import numpy as np
import torch

from s2s.backends.cpu.beams import WIDEST_BEAM, BeamRules, Search
from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.model.ensemble import Ensemble
from s2s.search.final_beams import FinalBeams
from s2s.search.penalties import length_penalty
from s2s.search.task import Poll, Task, never_cancel, shortlists_of, tree_of

MAX_STEPS = 4096


class CpuSearch:
    """A thread-safe search for a single model folder. It does not return attention weights."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig) -> None:
        self.ensemble = ensemble
        self.config = config
        is_plain = len(ensemble.models) == 1 and config.beam_size <= WIDEST_BEAM and not config.cost.softmax_temperature
        self.recordings = ensemble.predictors[0].recordings if is_plain else None
        self.length_penalties: list[float] = []

    def supports(self, tasks: Sequence[Task]) -> bool:
        return self.recordings is not None and all(task.rules is None and task.limit <= MAX_STEPS for task in tasks)

    def _rules(self, steps: int, blank_columns: Sequence[int]) -> BeamRules:
        config, penalties = self.config, self.length_penalties
        if len(penalties) < steps:
            penalties = self.length_penalties = [length_penalty(words, config.cost) for words in range(1, 2 * steps)]
        return BeamRules(
            beam_size=config.beam_size,
            stops_at_first=config.beam_search_stop == "first",
            prune=config.beam_prune,
            length_penalties=penalties[:steps],
            brevity_weight=config.cost.brevity_penalty_weight,
            markers=(PAD, BOS, EOS, UNK),
            blank_tokens=self.ensemble.blank_tokens,
            blank_columns=blank_columns,
            margin=config.beam_margin or 0.0,
        )

    @torch.inference_mode()
    def run(self, tasks: Sequence[Task], poll: Poll = never_cancel) -> FinalBeams:
        assert self.recordings
        limits, expected = np.array([task.limit for task in tasks]), np.array([task.expected_length for task in tasks])
        lists, blank_columns = shortlists_of(self.ensemble, tasks)
        (source,) = self.ensemble.batches([task.source for task in tasks], lists)
        search = Search(source, self._rules(int(limits.max()), blank_columns), limits, expected, lists, tree_of(tasks))
        return FinalBeams.traced(*self.recordings.search(search, poll), limits, self.config.nbest_size)
