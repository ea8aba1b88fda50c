"""Processes that work through a stream of tasks, and hand the results back in order.

They are fresh interpreters that import only what a job needs. Those of `multiprocessing` would either
fork a process that has threads, or run the caller's main module again, and torch with it. Those of
`loky` do neither, but a killed command leaves their semaphores behind in /dev/shm.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from s2s.errors import MemoryLimitError, S2SError

Task = TypeVar("Task")
Result = TypeVar("Result")

_MIN_TASKS = 4  # fewer are done sooner than a process starts


def serve(descriptor: int) -> None:
    """A worker's life. It ends with the connection, so it cannot outlive a parent that was killed."""
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, OSError):
        while True:
            new_job, task = connection.recv()
            if new_job is not None:
                job = new_job
            try:
                connection.send((job(task), None))
            except (S2SError, MemoryError) as error:
                connection.send((None, error))


class _Worker:
    def __init__(self) -> None:
        self.job: object = None
        self.connection, theirs = Pipe()
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent to act on
            )

    def send(self, job: object, task: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports it
            self.connection.send((None if job is self.job else job, task))
        self.job = job

    def receive(self) -> Any:
        try:
            result, error = self.connection.recv()
        except (EOFError, OSError):
            raise self._failure() from None
        if error:
            raise error
        return result

    def _failure(self) -> S2SError:
        self.connection.close()
        status, cure = self.process.wait(), "run the command again with fewer --threads"
        if status == -signal.SIGKILL:
            return MemoryLimitError("a tokenizing process was killed, probably for lack of memory", cure)
        return S2SError(f"a tokenizing process ended with status {status}", f"{cure}, or with 1 to start none")


def _until_error(tasks: Iterable[Task], errors: list[S2SError]) -> Iterator[Task]:
    try:
        yield from tasks
    except S2SError as error:
        errors.append(error)


class ProcessPool:
    """At most `most` processes, started when there is work for them. With 1, the caller does the work."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.started: list[_Worker] = []

    def map(self, job: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Each process keeps a copy of `job` for all its tasks. An error of `tasks` comes in its turn."""
        errors: list[S2SError] = []
        rest = _until_error(tasks, errors)
        first = list(itertools.islice(rest, max(self.most, _MIN_TASKS)))
        if self.most == 1 or len(first) < _MIN_TASKS:
            yield from map(job, itertools.chain(first, rest))
        else:
            self._start(min(self.most, len(first)))
            yield from self._in_turns(job, itertools.chain(first, rest))
        if errors:
            raise errors[0]

    def _start(self, count: int) -> None:
        try:
            while len(self.started) < count:
                self.started.append(_Worker())
        except OSError as error:
            raise MemoryLimitError(
                f"cannot start {count} processes ({error.strerror})", "give fewer --threads"
            ) from None

    def _in_turns(self, job: Callable[[Task], Result], tasks: Iterator[Task]) -> Iterator[Result]:
        """A worker holds one task at a time, so neither end of its connection can block the other."""
        busy: deque[_Worker] = deque()
        for worker, task in zip(self.started, tasks, strict=False):
            worker.send(job, task)
            busy.append(worker)
        for task in tasks:
            result = busy[0].receive()
            busy[0].send(job, task)
            busy.rotate(-1)
            yield result
        for worker in busy:
            yield worker.receive()

    def close(self) -> None:
        for worker in self.started:
            worker.process.kill()
        for worker in self.started:
            worker.process.wait()
            worker.connection.close()
        self.started = []
