"""Joins concurrent requests into batches, which one worker thread translates."""

import asyncio
import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from s2s.config.search import SearchConfig
from s2s.inference.ensemble import Ensemble
from s2s.inference.results import Request, Translation
from s2s.inference.translation import Translating

_GATHER_SECONDS = 0.02  # the longest wait for clients that were just answered to ask again


class QueueFull(Exception):
    pass


class _Job(NamedTuple):
    options: tuple[SearchConfig, bool]
    requests: list[Request]
    answer: asyncio.Future[list[Translation]]


class Batcher:
    """Everything but `_work` runs on the event loop, so nothing needs a lock."""

    def __init__(self, ensemble: Ensemble, max_queue: int) -> None:
        self.max_queue = max_queue
        self.waiting: list[_Job] = []
        self.arrival = asyncio.Event()
        self.translating = functools.lru_cache(maxsize=16)(functools.partial(Translating, ensemble))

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

    def _take(self) -> list[_Job]:
        """The oldest job, and those with the same options that fit beside it."""
        taken: list[_Job] = []
        left, options = [], self.waiting[0].options
        room = options[0].batch_size
        for job in self.waiting:
            if job.options == options and (len(job.requests) <= room or not taken):
                taken.append(job)
                room -= len(job.requests)
            else:
                left.append(job)
        self.waiting = left
        return taken

    def _work(self, jobs: list[_Job]) -> list[list[Translation] | Exception]:
        requests = [request for job in jobs for request in job.requests]
        numbers = [number for job in jobs for number in range(1, len(job.requests) + 1)]
        try:
            results = iter(self.translating(*jobs[0].options).translate(requests, numbers))
        except Exception as error:  # it goes to the client whose request caused it, and to no other
            return [error] if len(jobs) == 1 else [self._work([job])[0] for job in jobs]
        return [[next(results) for _ in job.requests] for job in jobs]

    async def run(self) -> None:
        clients = 1
        with ThreadPoolExecutor(1) as worker:
            while True:
                await self._wait_for(1)
                # Without this wait, steady clients would settle into two alternating half batches.
                # A lone client never waits.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_GATHER_SECONDS):
                        await self._wait_for(min(clients, self.max_queue))
                jobs = self._take()
                outcomes = await asyncio.get_running_loop().run_in_executor(worker, self._work, jobs)
                clients = min(len(jobs) + len(self.waiting), jobs[0].options[0].batch_size)
                for job, outcome in zip(jobs, outcomes, strict=True):
                    if job.answer.cancelled():
                        continue
                    if isinstance(outcome, Exception):
                        job.answer.set_exception(outcome)
                    else:
                        job.answer.set_result(outcome)
