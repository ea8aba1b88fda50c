"""A greedy search, for the outputs that it can prove to be the beam's best.

The probabilities of all outputs add up to at most 1, also in an ensemble. So one with over half never falls from the
top of a beam, and no other can beat it. Most words have such an output.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from s2s.config.search import SearchConfig
from s2s.model.ensemble import Ensemble
from s2s.search.cpu import CpuSearch
from s2s.search.rescoring import Beams, ranked
from s2s.search.task import Poll, Task

_MAX_NLL = -math.log(0.51)  # with room for rounding


def _only_sure(beams: Beams) -> Beams:
    return [[found for found in beam if found.finished and found.nll < _MAX_NLL] for beam in beams]


class SureSearch:
    def __init__(self, ensemble: Ensemble, config: SearchConfig) -> None:
        self.ensemble, self.config = ensemble, replace(config, beam_size=1)
        self.greedy = CpuSearch(ensemble, self.config)

    @staticmethod
    def suits(config: SearchConfig) -> bool:
        """Returns whether the config asks only for the likeliest output of a full beam search, with no penalties."""
        has_penalties = config.cost.alpha or config.cost.brevity_penalty_type != "none"
        return config.nbest_size == 1 < config.beam_size and config.beam_search_stop == "all" and not has_penalties

    def run(self, tasks: Sequence[Task], poll: Poll) -> Beams:
        """Returns each task's best output, or an empty list where the greedy output is not provably the best."""
        return _only_sure(ranked(self.ensemble, tasks, _only_sure(self.greedy.run(tasks, poll)), self.config, 1))
