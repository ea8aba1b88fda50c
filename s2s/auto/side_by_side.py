"""Runs jobs on one thread each, in forked processes. No result depends on how many run at once."""

import contextlib
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

import torch

from s2s.backends.host import survive_forks
from s2s.errors import Interrupted, S2SError, WorkerError
from s2s.errors.recovery import user_errors
from s2s.training.distributed.rank import RankInfo
from s2s.training.signals import deferred_signals

Result = TypeVar("Result")
Work = Callable[[list[int], Callable[[float], object]], Result]  # takes the signals so far, and hears of its progress
Listener = Callable[[int, float], object]  # of a job's number, and the share of it that is done

_RESUMES = "the same command resumes"
_POLL = 0.1  # seconds


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _serve(job: Work[Any], connection: Connection, parent: int) -> None:
    RankInfo(launcher=parent).follow_launcher()
    with contextlib.suppress(BrokenPipeError):
        try:
            with deferred_signals() as signals, user_errors():
                connection.send(("done", job(signals, lambda share: connection.send(("at", share)))))
        except S2SError as error:
            connection.send(("failed", error))


class _Children(Generic[Result]):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.running: dict[Connection, tuple[int, BaseProcess]] = {}
        self.results: dict[int, Result] = {}
        self.error: S2SError | None = None

    def start(self, number: int, job: Work[Result]) -> None:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(job, theirs, os.getpid()))
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about idle threads
            process.start()
        self.running[ours] = number, process

    def _receive(self, connection: Connection) -> tuple[str, Any]:
        try:
            return connection.recv()
        except EOFError:
            process = self.running[connection][1]
            process.join()
            hint = ", as happens when memory runs out" if process.exitcode == -signal.SIGKILL else ""
            return "failed", WorkerError(f"a member's process ended with status {process.exitcode}{hint}", _RESUMES)

    def listen(self) -> None:
        ready = wait(list(self.running), _POLL)
        for connection in [own for own in self.running if own in ready]:
            (kind, value), (number, process) = self._receive(connection), self.running[connection]
            if kind == "at":
                self.listener(number, value)
                continue
            del self.running[connection]
            connection.close()
            process.join()
            if kind == "done":
                self.results[number] = value
                self.listener(number, 1.0)
            self.error = self.error or (value if kind == "failed" else None)

    def stop(self) -> None:
        """Each saves its state first."""
        for _, process in self.running.values():
            process.terminate()
        while self.running:
            self.listen()

    def kill(self) -> None:
        for _, process in self.running.values():
            process.kill()
            process.join()


def _in_processes(jobs: Sequence[Work[Result]], workers: int, signals: list[int], listener: Listener) -> list[Result]:
    survive_forks()
    children, waiting = _Children[Result](listener), list(enumerate(jobs))
    try:
        while (waiting or children.running) and not (signals or children.error):
            while waiting and len(children.running) < workers:
                children.start(*waiting.pop(0))
            children.listen()
        children.stop()
    finally:
        children.kill()
    if children.error and not signals:
        raise children.error
    return [children.results[number] for number in sorted(children.results)]


def run_all(jobs: Sequence[Work[Result]], workers: int, listener: Listener = lambda *_: None) -> list[Result]:
    """With one worker they run in this process, as they must on a GPU."""
    results = []
    with one_thread(), deferred_signals() as signals:
        if workers > 1 and len(jobs) > 1 and not multiprocessing.current_process().daemon:
            results = _in_processes(jobs, workers, signals, listener)
        else:
            for number, job in enumerate(jobs):
                if not signals:
                    results.append(job(signals, partial(listener, number)))
                    listener(number, 1.0)
    if signals:
        raise Interrupted("stopped", _RESUMES, signals[0])
    return results
