"""Plain search by a backend that takes its steps without Python. It finds what `Search` finds."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
import torch

from s2s.backends.decoders import PoolPlan
from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD
from s2s.inference.ensemble import Ensemble
from s2s.inference.search import Found, Task, shortlists_of, traced_back

WIDEST_BEAM, MOST_STEPS = 64, 4096
_STEPS_AT_ONCE = 32  # signals are handled in between

Key = TypeVar("Key")


def serves(ensemble: Ensemble, config: SearchConfig) -> bool:
    plain = not (config.sampling or config.replace_unknown or config.cost.softmax_temperature)
    return plain and config.beam_size <= WIDEST_BEAM and len(ensemble.decoders) == 1 and all(ensemble.decoders)


def takes(task: Task) -> bool:
    return task.rules is None and task.limit <= MOST_STEPS


class Searches(Generic[Key]):
    """Up to `slots` at a time, for sources of up to `tokens` and outputs of up to `steps`.

    With shortlists, `listed` must be the tasks that all begin together.
    """

    @torch.inference_mode()
    def __init__(
        self, ensemble: Ensemble, config: SearchConfig, slots: int, tokens: int, steps: int, listed: Sequence[Task] = ()
    ) -> None:
        self.ensemble, self.config, self.network = ensemble, config, ensemble.models[0].network
        self.lists, blank_columns = shortlists_of(ensemble, listed)
        room = slots, tokens + 1, steps, 0 if self.lists is None else self.lists.shape[1]
        beam = config.beam_size, config.beam_search_stop == "first", config.beam_prune
        cost = config.cost.length_penalty_alpha, config.cost.length_penalty_beta, config.cost.brevity_penalty_weight
        plan = PoolPlan(*room, *beam, *cost, (PAD, BOS, EOS), ensemble.blank_tokens, blank_columns)
        (decoder,), projection = ensemble.decoders, self.network.output.projection
        assert decoder
        output = projection.weight if projection else None, *ensemble.output_weights[0]
        self.pool = decoder.pool(plan, self.network.embeddings.target, *output)
        self.free, self.keys = list(range(slots)), dict[int, Key]()

    @torch.inference_mode()
    def begin(self, keys: Sequence[Key], tasks: Sequence[Task]) -> None:
        sources = self.network.sources(self.ensemble.backend, *self.ensemble.padded([t.source for t in tasks], 0))
        slots, self.free = self.free[: len(tasks)], self.free[len(tasks) :]
        self.keys.update(zip(slots, keys, strict=True))
        limits, expected = np.array([t.limit for t in tasks]), np.array([t.expected_length for t in tasks])
        self.pool.begin(np.array(slots), sources, limits, expected, self.lists)

    def run(self, steps: int, ends: int) -> list[tuple[Key, list[Found]]]:
        """Up to `steps` steps, or until `ends` searches have ended. Returns those that have."""
        ended = self.pool.run(steps, ends)
        self.free[:0] = ended
        return [(self.keys.pop(slot), traced_back(*self.pool.result(slot), self.config.nbest_size)) for slot in ended]


def search(ensemble: Ensemble, tasks: Sequence[Task], config: SearchConfig) -> list[list[Found]]:
    """For each task, its best hypotheses, the cheapest first."""
    room = len(tasks), max(len(task.source.tokens) for task in tasks), max(task.limit for task in tasks)
    searches, found = Searches[int](ensemble, config, *room, tasks), dict[int, list[Found]]()
    searches.begin(range(len(tasks)), tasks)
    while searches.keys:
        found.update(searches.run(_STEPS_AT_ONCE, len(tasks)))
    return [found[k] for k in range(len(tasks))]
