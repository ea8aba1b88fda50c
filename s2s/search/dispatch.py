"""Gives each batch to the fastest search that supports it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch

from s2s.backends.cpu.beams import WIDEST_BEAM
from s2s.config.search import SearchConfig
from s2s.errors.recovery import in_halves
from s2s.model.ensemble import Ensemble
from s2s.search.cpu import MAX_STEPS, CpuSearch
from s2s.search.final_beams import FinalBeams
from s2s.search.plain import PlainSearch
from s2s.search.rescoring import needs_ranking, ranked
from s2s.search.task import Poll, SearchResult, Task

_STEPS_A_TOKEN = 10


def _with_capped_limit(task: Task) -> Task:
    """Caps a huge step limit for a first try, since a hypothesis that never ends would use it all up for nothing."""
    steps = max(MAX_STEPS, _STEPS_A_TOKEN * len(task.source.tokens))
    return task if task.limit <= steps else replace(task, limit=steps)


def _is_settled(found: list[SearchResult]) -> bool:
    return bool(found) and found[0].finished and not found[0].outdone


class Searcher:
    """A thread-safe front end to all searches."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig, with_attention: bool) -> None:
        self.ensemble = ensemble
        self.wanted, self.ranks = config.nbest_size, needs_ranking(ensemble, config)
        self.config = replace(config, nbest_size=config.beam_size) if self.ranks else config
        self.with_attention = with_attention
        self.cpu = CpuSearch(ensemble, self.config)

    def run(self, tasks: Sequence[Task], poll: Poll) -> list[list[SearchResult]]:
        """Returns each task's best hypotheses, lowest cost first."""
        if tasks[0].allowed:
            return self._among_allowed(tasks, poll)
        if max([task.limit for task in tasks]) <= MAX_STEPS:
            return self._search_within_memory(tasks, poll)
        tries = list(map(_with_capped_limit, tasks))
        results = self._search_within_memory(tries, poll)
        for index, (task, tried) in enumerate(zip(tasks, tries, strict=True)):
            if tried is not task and not _is_settled(results[index]):
                (results[index],) = self._search_within_memory([task], poll)
        return results

    @cached_property
    def _wider(self) -> "Searcher":
        config = replace(self.config, beam_size=min(4 * self.config.beam_size, WIDEST_BEAM), nbest_size=self.wanted)
        return Searcher(self.ensemble, config, self.with_attention)

    def _among_allowed(self, tasks: Sequence[Task], poll: Poll) -> list[list[SearchResult]]:
        """A whole beam can run into dead ends of the list. Its task is then searched again with a wider one."""
        results = [[found for found in beam if found.finished] for beam in self._search_within_memory(tasks, poll)]
        failed = [task for task, found in zip(tasks, results, strict=True) if not found]
        if not failed or self.config.beam_size >= WIDEST_BEAM:
            return results
        again = iter(self._wider.run(failed, poll))
        return [found or next(again) for found in results]

    def _search_within_memory(self, tasks: Sequence[Task], poll: Poll) -> list[list[SearchResult]]:
        return in_halves(partial(self._search, poll), tasks, "lower --beam-size or --max-input-len")

    def _search(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        poll()
        if not self.with_attention and self.cpu.supports(tasks) and not self.ensemble.search_cache:
            beams = self.cpu.run(tasks, poll)
        elif self.ranks:
            beams = FinalBeams.of(self._search_with_torch(poll, tasks))
        else:
            return self._search_with_torch(poll, tasks)
        return ranked(self.ensemble, tasks, beams, self.config, self.wanted) if self.ranks else beams.results()

    def _search_with_torch(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        arguments = self.ensemble, tasks, self.config, self.with_attention
        if cache := self.ensemble.search_cache:
            from s2s.search.cuda import CudaSearch, supports

            if supports(self.ensemble, tasks, self.config):
                return CudaSearch(*arguments, cache).run(poll)
        with torch.inference_mode():
            return PlainSearch(*arguments).run(poll)
