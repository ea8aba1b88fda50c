"""Several worker processes on torch.distributed: their rendezvous, their collectives and their failures."""

import contextlib
import json
import logging
import secrets
import signal
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from s2s.config.options import require
from s2s.errors import Interrupted, Reported, S2SError, WorkerError
from s2s.errors.recovery import as_user_error
from s2s.training.distributed.rank import RankInfo
from s2s.training.distributed.team import Team

logger = logging.getLogger("s2s.training")

RESUMES = "the same command resumes from the last saved state"
_FAILURE = "failure"
_PRECEDENCE = 5.0  # seconds in which the leader may report an error that another worker has met too
_POLL = 0.02


class LostWorkerError(WorkerError):
    """A lost connection, which is only a consequence of another worker's failure."""


class Failure(NamedTuple):
    """The first failure of any worker. It is kept in the shared store, which works when the connections do not."""

    rank: int
    status: int
    problem: str
    cure: str
    is_echo: bool

    def error(self) -> S2SError:
        return S2SError.with_status(self.status, self.problem, self.cure)

    @classmethod
    def read(cls, store: dist.Store) -> "Failure | None":
        return cls(*json.loads(store.get(_FAILURE))) if store.check([_FAILURE]) else None

    def offer(self, store: dist.Store) -> "Failure":
        """Stores this failure unless one is stored already, and returns the stored one."""
        return Failure(*json.loads(store.compare_set(_FAILURE, "", json.dumps(self))))


def rendezvous_store(rendezvous: Path) -> dist.Store:
    """Returns the store for workers on one machine. It is a file, so that the rendezvous opens no port."""
    return dist.FileStore(str(rendezvous / "store"), -1)


@contextlib.contextmanager
def _connection_errors(timeout: float) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    except (RuntimeError, TimeoutError) as error:
        if as_user_error(error):
            raise
        if time.monotonic() - started >= 0.99 * timeout:
            raise WorkerError(
                f"another worker gave no answer within --worker-timeout {timeout:g}s",
                f"raise that if it was only slow, and {RESUMES}",
            ) from None
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise LostWorkerError(f"lost contact with another worker ({cause})", RESUMES) from None


class DistributedTeam(Team):
    """A team of several processes. Values on the hosts travel by gloo, and GPU tensors by NCCL, in their streams."""

    def __init__(self, rank_info: RankInfo, timeout: float) -> None:
        super().__init__(rank_info)
        self.timeout = timeout
        self.gpus: dist.ProcessGroup | None = None

    def use(self, device: torch.device) -> None:
        require(
            len(set(self.all_gather(device.type))) == 1,
            "some workers have a GPU and others have none",
            "give all of them one, or --use-cpu",
        )
        if device.type == "cuda":
            torch.cuda.set_device(device)
            with _connection_errors(self.timeout):
                self.gpus = dist.new_group(backend="nccl", timeout=timedelta(seconds=self.timeout))

    def broadcast(self, value: Any) -> Any:
        values = [value]
        with _connection_errors(self.timeout):
            dist.broadcast_object_list(values, 0)
        return values[0]

    def all_gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        with _connection_errors(self.timeout):
            dist.all_gather_object(values, value)
        return values

    def reduce_max(self, number: int) -> int:
        tensor = torch.tensor(int(number))
        with _connection_errors(self.timeout):
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return int(tensor)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            with _connection_errors(self.timeout):
                dist.broadcast(tensor.detach(), 0, self.gpus)

    def all_reduce(self, tensor: Tensor) -> None:
        with _connection_errors(self.timeout):
            dist.all_reduce(tensor, group=self.gpus)


def _store_for_this_attempt(store: dist.Store, rank_info: RankInfo, timeout: float) -> dist.Store:
    """Returns a part of the store that no earlier attempt has used.

    torchrun keeps its store when it restarts the workers, with the dead ones' addresses in it, and
    its count of restarts can differ between machines. So each worker asks the leader for a name.
    """
    name, deadline = secrets.token_hex(8), time.monotonic() + timeout
    if rank_info.rank:
        store.set(f"s2s/asks/{rank_info.rank}", name)
        name = store.get(f"s2s/answer/{name}").decode()
        store.add(f"s2s/{name}/arrived", 1)
    while rank_info.rank == 0 and store.add(f"s2s/{name}/arrived", 0) < rank_info.size - 1:
        for key in (f"s2s/asks/{rank}" for rank in range(1, rank_info.size)):
            if store.check([key]):
                store.set(f"s2s/answer/{store.get(key).decode()}", name)
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(_POLL)
    return dist.PrefixStore(f"s2s/{name}", store)


def _rendezvous(rank_info: RankInfo, timeout: float) -> dist.Store:
    if rank_info.rendezvous:
        return rendezvous_store(rank_info.rendezvous)
    try:
        with _connection_errors(timeout):
            store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout)))
            return _store_for_this_attempt(store, rank_info, timeout)
    except ValueError as error:
        raise WorkerError(f"the workers cannot meet ({error})", "start them with torchrun") from None


def _handle_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _interrupt(number: int, frame: object) -> None:
    """Handles a signal by raising, so that the leader unwinds and leaves no trace of a run that never began."""
    _handle_signals(signal.SIG_IGN)
    raise Interrupted("stopped", RESUMES, number)


def _first_failure(store: dist.Store, rank_info: RankInfo, error: S2SError) -> Failure:
    is_echo = isinstance(error, LostWorkerError | Interrupted)
    problem = error.problem
    if rank_info.rank and not isinstance(error, Interrupted):
        problem = f"worker {rank_info.rank} on {socket.gethostname()}: {problem}"
    failure = Failure(rank_info.rank, error.exit_status, problem, error.cure, is_echo)
    deadline = time.monotonic() + _PRECEDENCE * (rank_info.rank > 0 and not isinstance(error, WorkerError))
    try:
        while time.monotonic() < deadline and not Failure.read(store):
            time.sleep(_POLL)
        return failure.offer(store)
    except RuntimeError:  # the store has gone with its machine
        return failure


@contextlib.contextmanager
def joined(rank_info: RankInfo, timeout: float, show: Callable[[S2SError], object]) -> Iterator[Team]:
    """Joins the other workers. If any of them fails, one calls `show`, and all raise `Reported` with its status.

    s2s's own launcher reads the failure from the store, and shows it itself.
    """
    store, team = _rendezvous(rank_info, timeout), DistributedTeam(rank_info, timeout)
    try:
        with _connection_errors(timeout):
            limit = timedelta(seconds=timeout)
            dist.init_process_group("gloo", store=store, rank=rank_info.rank, world_size=rank_info.size, timeout=limit)
        _handle_signals(_interrupt)
        yield team
    except Exception as error:
        _handle_signals(signal.SIG_IGN)  # a launcher sends SIGTERM as soon as one worker has exited
        known = as_user_error(error)
        first = _first_failure(store, rank_info, known or S2SError(f"a bug in s2s ended the run: {error!r}", RESUMES))
        if known is None:
            raise
        if first.rank == rank_info.rank and not rank_info.rendezvous:
            show(first.error())
        raise Reported(first.status) from None
    else:
        _handle_signals(signal.SIG_IGN)
        dist.destroy_process_group()
    finally:
        # Closed connections tell the others at once. NCCL would wait here for operations that cannot finish.
        if dist.is_initialized() and team.gpus is None:
            dist.destroy_process_group()
