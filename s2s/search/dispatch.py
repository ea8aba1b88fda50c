"""Gives each batch to the fastest search that supports it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from s2s.config.search import SearchConfig
from s2s.errors.recovery import in_halves
from s2s.model.ensemble import Ensemble
from s2s.search.cpu import MAX_STEPS, CpuSearch
from s2s.search.plain import PlainSearch
from s2s.search.ranking import needs_ranking, ranked
from s2s.search.sure import SureSearch
from s2s.search.task import Poll, SearchResult, Task

_STEPS_A_TOKEN = 10


def _first_try(task: Task) -> Task:
    """Some hypothesis of a beam often never ends, and would take all the steps of a huge limit for nothing."""
    steps = max(MAX_STEPS, _STEPS_A_TOKEN * len(task.source.tokens))
    return task if task.limit <= steps else replace(task, limit=steps)


def _is_settled(found: list[SearchResult]) -> bool:
    return bool(found) and found[0].finished and not found[0].outdone


class Searcher:
    """Several threads may use it at once. With `only_best`, a result need have no probability."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig, with_attention: bool, only_best: bool = False) -> None:
        self.ensemble = ensemble
        self.wanted, self.ranks = config.nbest_size, needs_ranking(ensemble, config)
        self.config = replace(config, nbest_size=config.beam_size) if self.ranks else config
        self.with_attention = with_attention
        self.cpu = CpuSearch(ensemble, self.config)
        is_worth_it = only_best and self.ranks and not with_attention
        self.sure = SureSearch(ensemble, config) if is_worth_it and SureSearch.suits(config) else None

    def run(self, tasks: Sequence[Task], poll: Poll) -> list[list[SearchResult]]:
        """For each task, its best hypotheses, the cheapest first."""
        if max([task.limit for task in tasks]) <= MAX_STEPS:
            return self._within_memory(tasks, poll)
        tries = list(map(_first_try, tasks))
        results = self._within_memory(tries, poll)
        for index, (task, tried) in enumerate(zip(tasks, tries, strict=True)):
            if tried is not task and not _is_settled(results[index]):
                (results[index],) = self._within_memory([task], poll)
        return results

    def _within_memory(self, tasks: Sequence[Task], poll: Poll) -> list[list[SearchResult]]:
        return in_halves(partial(self._search, poll), tasks, "lower --beam-size or --max-input-len")

    def _search(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        if not (self.sure and self.sure.supports(tasks)):
            return self._whole_beams(poll, tasks)
        sure = self.sure.run(tasks, poll)
        others = [task for task, found in zip(tasks, sure, strict=True) if not found]
        searched = iter(self._whole_beams(poll, others) if others else ())
        return [found or next(searched) for found in sure]

    def _whole_beams(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        beams = self._beams(poll, tasks)
        if not self.ranks:
            return beams
        return [beam[: self.wanted] for beam in ranked(self.ensemble, tasks, beams, self.config)]

    def _beams(self, poll: Poll, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        poll()
        given = self.ensemble, tasks, self.config, self.with_attention
        if cache := self.ensemble.search_cache:
            from s2s.search.cuda import CudaSearch, supports

            if supports(self.ensemble, tasks, self.config):
                return CudaSearch(*given, cache).run(poll)
        if not self.with_attention and self.cpu.supports(tasks):
            return self.cpu.run(tasks, poll)
        with torch.inference_mode():
            return PlainSearch(*given).run(poll)
