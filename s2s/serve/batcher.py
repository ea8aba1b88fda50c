"""Joins concurrent requests into batches, which worker threads translate.

Heavy requests have a queue and threads of their own, so that no light one waits behind them.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from s2s.config.search import SearchConfig
from s2s.inference.results import Request, Translation
from s2s.inference.threads import parallel_searches, search_threads
from s2s.inference.translation import TranslationPipeline
from s2s.model.ensemble import Ensemble

logger = logging.getLogger("s2s.serve")

HEAVY = 10_000  # characters x hypotheses: about 30 sentences at beam 5
_GUIDED_COST = 8  # a cost factor, since sampling and phrases choose each hypothesis in Python
_GATHER_SECONDS = 0.02  # the longest wait for clients that were just answered to ask again

Answer = asyncio.Future[list[Translation]]


class QueueFull(Exception):
    pass


class _Abandoned(Exception):
    pass


class _Job(NamedTuple):
    options: tuple[SearchConfig, bool]
    requests: list[Request]
    answer: Answer


def _cost(requests: list[Request], config: SearchConfig) -> int:
    total = 0
    for request in requests:
        guided = config.sampling or config.avoid_list or request.constraints or request.avoid
        characters = len(request.text) + sum(map(len, request.constraints))
        total += characters * config.beam_size * (_GUIDED_COST if guided else 1)
    return total


class _Queue:
    def __init__(self) -> None:
        self.jobs: list[_Job] = []
        self.arrival = asyncio.Event()
        self.working = 0  # requests that have left the queue and are being translated

    def add(self, job: _Job) -> None:
        self.jobs.append(job)
        job.answer.add_done_callback(self._drop_if_abandoned)
        self.arrival.set()

    def _drop_if_abandoned(self, answer: Answer) -> None:
        if answer.cancelled():
            self.jobs = [job for job in self.jobs if job.answer is not answer]

    async def wait_for(self, count: int) -> None:
        while len(self.jobs) < count:
            self.arrival.clear()
            await self.arrival.wait()

    @property
    def load(self) -> int:
        return self.working + len(self.jobs)


class Batcher:
    """The scheduler, which gives a lone request all threads. It needs no lock: only `_work` leaves the event loop."""

    def __init__(
        self, ensemble: Ensemble, pipeline: Callable[[SearchConfig, bool], TranslationPipeline], max_queue: int
    ) -> None:
        self.max_queue = max_queue
        self.light = _Queue()
        self.heavy = _Queue()
        self.clients = 1  # an estimate: the light requests that were queued or running when a batch last ended
        self.searchers = parallel_searches(ensemble.device)  # for each queue
        self.free_searchers = asyncio.Semaphore(self.searchers)
        self.pipeline = functools.lru_cache(maxsize=16)(pipeline)

    @property
    def waiting(self) -> int:
        return len(self.light.jobs) + len(self.heavy.jobs)

    def submit(self, requests: list[Request], config: SearchConfig, attention: bool) -> Answer:
        """Queues the lines and returns a future of their translations. Cancelling it drops the work."""
        if self.waiting >= self.max_queue:
            raise QueueFull
        job = _Job((config, attention), requests, asyncio.get_running_loop().create_future())
        queue = self.heavy if _cost(requests, config) > HEAVY else self.light
        queue.add(job)
        return job.answer

    def _jobs_per_searcher(self) -> int:
        """Returns how many light requests one searcher should take."""
        return -(-max(self.clients, self.light.load) // self.searchers)

    def _take(self) -> list[_Job]:
        """Dequeues the oldest light job, and those with the same options that fit in its batch."""
        taken: list[_Job] = []
        left = []
        options = self.light.jobs[0].options
        room = options[0].sentences_together
        share = self._jobs_per_searcher()
        for job in self.light.jobs:
            if job.options == options and len(taken) < share and (len(job.requests) <= room or not taken):
                taken.append(job)
                room -= len(job.requests)
            else:
                left.append(job)
        self.light.jobs = left
        return taken

    def _work(self, jobs: list[_Job]) -> list[list[Translation] | Exception]:
        def poll() -> None:
            if all(job.answer.cancelled() for job in jobs):
                raise _Abandoned

        requests = [request for job in jobs for request in job.requests]
        numbers = [number for job in jobs for number in range(1, len(job.requests) + 1)]
        logger.debug("A batch of %d requests with %d lines", len(jobs), len(requests))
        try:
            results = self.pipeline(*jobs[0].options).translate(requests, numbers, poll=poll)
            return [[next(results) for _ in job.requests] for job in jobs]
        except _Abandoned as error:
            logger.debug("Dropped a batch that nobody waits for")
            return [error] * len(jobs)
        except Exception as error:  # it goes to the client whose request caused it, and to no other
            return [error] if len(jobs) == 1 else [self._work([job])[0] for job in jobs]

    async def _answer(self, jobs: list[_Job], threads: ThreadPoolExecutor) -> None:
        outcomes = await asyncio.get_running_loop().run_in_executor(threads, self._work, jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if job.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)

    async def _answer_light(self, jobs: list[_Job], threads: ThreadPoolExecutor) -> None:
        await self._answer(jobs, threads)
        self.clients = self.light.load
        self.light.working -= len(jobs)
        self.free_searchers.release()

    async def _serve_light(
        self, tasks: asyncio.TaskGroup, solo: ThreadPoolExecutor, shared: ThreadPoolExecutor
    ) -> None:
        while True:
            await self.free_searchers.acquire()
            await self.light.wait_for(1)
            # Without this wait, steady clients would fall into ever smaller batches. A lone client never waits.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GATHER_SECONDS):
                    await self.light.wait_for(min(self._jobs_per_searcher(), self.max_queue))
            await self.light.wait_for(1)  # its client may have left meanwhile
            jobs = self._take()
            self.light.working += len(jobs)
            if self.light.load == self.clients == 1 and not self.heavy.load:
                await self._answer_light(jobs, solo)
            else:
                tasks.create_task(self._answer_light(jobs, shared))

    async def _serve_heavy(self, solo: ThreadPoolExecutor, shared: ThreadPoolExecutor) -> None:
        while True:
            await self.heavy.wait_for(1)
            is_alone = self.heavy.load == 1 and not self.light.load
            job = self.heavy.jobs.pop(0)
            self.heavy.working += 1
            await self._answer([job], solo if is_alone else shared)
            self.heavy.working -= 1

    async def run(self) -> None:
        with (
            search_threads(1) as solo,
            search_threads(self.searchers) as for_light,
            search_threads(self.searchers) as for_heavy,
        ):
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self.searchers):
                    tasks.create_task(self._serve_heavy(solo, for_heavy))
                await self._serve_light(tasks, solo, for_light)
