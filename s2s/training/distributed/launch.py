"""Starts the workers of a run on this machine, with torchrun's process manager, and waits for them."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, PContext, start_processes

from s2s.backends.device import choose_worker_device
from s2s.config.documents import dump_yaml
from s2s.config.training import TrainDeviceConfig
from s2s.errors import Interrupted, S2SError, WorkerError, WriteError
from s2s.files.storage import write_file
from s2s.helpers.signals import caught_signals
from s2s.training.distributed.group import RESUMES, Failure, rendezvous_store
from s2s.training.distributed.rank import RankInfo
from s2s.training.overwriting import safe_advice

_POLL = 0.1  # seconds
_TAKEN_BY_TORCH = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextlib.contextmanager
def _rendezvous_folder() -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="s2s-", ignore_cleanup_errors=True)
    except OSError as error:
        raise WriteError("a temporary folder (TMPDIR)", error) from None
    with folder as name:
        yield Path(name)


@contextlib.contextmanager
def _quiet_manager() -> Iterator[None]:
    """Silences torch's process manager, which would log every exit as an error of its own."""
    logger = logging.getLogger("torch.distributed.elastic.multiprocessing.api")
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


def _start(given: Mapping[str, Any], size: int, rendezvous: Path) -> PContext:
    write_file(rendezvous / "options.yaml", dump_yaml({**given, "config": None}))
    common = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if loopback := [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]:
        common["GLOO_SOCKET_IFNAME"] = loopback[0]
    arguments = "-m", "s2s.train", "--config", str(rendezvous / "options.yaml")
    variables = {
        rank: common | RankInfo(rank, size, rank, size, os.getpid(), rendezvous).variables() for rank in range(size)
    }
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _TAKEN_BY_TORCH if is_main}
    try:
        logs = DefaultLogsSpecs(log_dir=str(rendezvous))
        return start_processes("s2s", sys.executable, dict.fromkeys(variables, arguments), variables, logs)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _wait(workers: PContext, signals: list[int]) -> dict[int, int]:
    """Returns the statuses of the workers that failed. After the first, the others get 30 seconds to end."""
    passed_on = False
    while (result := workers.wait(0)) is None:
        if signals and not passed_on:  # each has a session of its own, which Ctrl-C does not reach
            passed_on = True
            for pid in workers.pids().values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        time.sleep(_POLL)
    return {rank: failure.exitcode for rank, failure in result.failures.items()}


def _cause(statuses: Mapping[int, int], failure: Failure | None, signals: list[int]) -> S2SError:
    """A worker that was killed has reported nothing, and the others only what followed from it."""
    if failure and not failure.is_echo:
        return failure.error()
    for rank, status in statuses.items():
        if status < 0 and -status not in (signal.SIGINT, signal.SIGTERM):
            hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
            return WorkerError(f"worker {rank} was killed by signal {-status}{hint}", RESUMES)
    if failure and failure.status > 128:
        return Interrupted(failure.problem, failure.cure, signals[0] if signals else failure.status - 128)
    rank, status = next(iter(statuses.items()))
    if signals or status < 0:
        return Interrupted("stopped", RESUMES, signals[0] if signals else -status)
    if failure:
        return WorkerError(failure.problem, failure.cure)
    return WorkerError(f"worker {rank} ended with status {status}", RESUMES)


def launch(given: Mapping[str, Any], device: TrainDeviceConfig) -> None:
    """Trains with these options in several processes. It raises what the first of them to fail has raised."""
    choose_worker_device(device, 0, device.processes)
    with safe_advice(given), _rendezvous_folder() as rendezvous, _quiet_manager(), caught_signals() as signals:
        workers = _start(given, device.processes, rendezvous)
        try:
            statuses = _wait(workers, signals)
        finally:
            workers.close(signal.SIGKILL)
        if statuses:
            raise _cause(statuses, Failure.read(rendezvous_store(rendezvous)), signals)
