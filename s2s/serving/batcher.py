"""Joins concurrent requests into batches, which worker threads translate."""

import asyncio
import contextlib
import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from s2s.config.search import SearchConfig
from s2s.inference.ensemble import Ensemble
from s2s.inference.results import Request, Translation
from s2s.inference.threads import parallel_searches, search_threads
from s2s.inference.translation import TranslationPipeline

logger = logging.getLogger("s2s.serve")

_GATHER_SECONDS = 0.02  # the longest wait for clients that were just answered to ask again


class QueueFull(Exception):
    pass


class _Job(NamedTuple):
    options: tuple[SearchConfig, bool]
    requests: list[Request]
    answer: asyncio.Future[list[Translation]]


class Batcher:
    """Everything but `_work` runs on the event loop, so nothing needs a lock. A lone request gets all the threads."""

    def __init__(self, ensemble: Ensemble, max_queue: int) -> None:
        self.max_queue = max_queue
        self.waiting: list[_Job] = []
        self.arrival = asyncio.Event()
        self.working, self.clients = 0, 1  # requests being searched; and all that there were when a batch last ended
        self.searchers = parallel_searches(ensemble.device)
        self.free_searchers = asyncio.Semaphore(self.searchers)
        self.pipeline = functools.lru_cache(maxsize=16)(functools.partial(TranslationPipeline, ensemble))

    async def translate(self, requests: list[Request], config: SearchConfig, attention: bool) -> list[Translation]:
        if len(self.waiting) >= self.max_queue:
            raise QueueFull
        job = _Job((config, attention), requests, asyncio.get_running_loop().create_future())
        self.waiting.append(job)
        self.arrival.set()
        return await job.answer

    async def _wait_for(self, count: int) -> None:
        while len(self.waiting) < count:
            self.arrival.clear()
            await self.arrival.wait()

    def _share(self) -> int:
        """The requests that a searcher should take."""
        return -(-max(self.clients, self.working + len(self.waiting)) // self.searchers)

    def _take(self) -> list[_Job]:
        """The oldest job, and those with the same options that fit beside it."""
        taken: list[_Job] = []
        left, options = [], self.waiting[0].options
        room, share = options[0].sentences_together, self._share()
        for job in self.waiting:
            if job.options == options and len(taken) < share and (len(job.requests) <= room or not taken):
                taken.append(job)
                room -= len(job.requests)
            else:
                left.append(job)
        self.waiting = left
        return taken

    def _work(self, jobs: list[_Job]) -> list[list[Translation] | Exception]:
        requests = [request for job in jobs for request in job.requests]
        numbers = [number for job in jobs for number in range(1, len(job.requests) + 1)]
        logger.debug("A batch of %d requests with %d lines", len(jobs), len(requests))
        try:
            results = iter(self.pipeline(*jobs[0].options).translate(requests, numbers))
        except Exception as error:  # it goes to the client whose request caused it, and to no other
            return [error] if len(jobs) == 1 else [self._work([job])[0] for job in jobs]
        return [[next(results) for _ in job.requests] for job in jobs]

    async def _answer(self, jobs: list[_Job], workers: ThreadPoolExecutor) -> None:
        outcomes = await asyncio.get_running_loop().run_in_executor(workers, self._work, jobs)
        self.clients = self.working + len(self.waiting)
        self.working -= len(jobs)
        self.free_searchers.release()
        for job, outcome in zip(jobs, outcomes, strict=True):
            if job.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)

    async def run(self) -> None:
        with search_threads(1) as alone, search_threads(self.searchers) as searchers:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self.free_searchers.acquire()
                    await self._wait_for(1)
                    # Without this wait, steady clients would fall into ever smaller batches. A lone one never waits.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_GATHER_SECONDS):
                            await self._wait_for(min(self._share(), self.max_queue))
                    jobs = self._take()
                    self.working += len(jobs)
                    if self.working == self.clients == 1 and not self.waiting:
                        await self._answer(jobs, alone)
                    else:
                        tasks.create_task(self._answer(jobs, searchers))
