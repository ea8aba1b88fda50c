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
from s2s.search.greedy_shortcut import SureSearch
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
    """A thread-safe front end to all searches. With `only_best`, a result may come without a probability."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig, with_attention: bool, only_best: bool = False) -> None:
        self.ensemble = ensemble
        self.wanted, self.ranks = config.nbest_size, needs_ranking(ensemble, config)
        self.config = replace(config, nbest_size=config.beam_size) if self.ranks else config
        self.with_attention = with_attention
        self.cpu = CpuSearch(ensemble, self.config)
        tries_greedy = only_best and self.ranks and not (with_attention or ensemble.codec.labels)
        self.sure = SureSearch(ensemble, config) if tries_greedy and SureSearch.suits(config) else None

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
        if not (self.sure and self.sure.greedy.supports(tasks)):
            return self._ranked_beams(poll, tasks)
        sure = self.sure.run(tasks, poll)
        others = [task for task, found in zip(tasks, sure, strict=True) if not found]
        searched = iter(self._ranked_beams(poll, others) if others else ())
        return [found or next(searched) for found in sure]

    def _ranked_beams(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        beams = self._beams(poll, tasks)
        return ranked(self.ensemble, tasks, beams, self.config, self.wanted) if self.ranks else beams

    def _beams(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        poll()
        arguments = self.ensemble, tasks, self.config, self.with_attention
        if cache := self.ensemble.search_cache:
            from s2s.search.cuda import CudaSearch, supports

            if supports(self.ensemble, tasks, self.config):
                return CudaSearch(*arguments, cache).run(poll)
        if not self.with_attention and self.cpu.supports(tasks):
            return self.cpu.run(tasks, poll)
        with torch.inference_mode():
            return PlainSearch(*arguments).run(poll)
