"""Runs workers as real processes that talk over loopback, and plants faults in them.

They are forked from a server that has imported torch, which saves seconds for each.
"""

import contextlib
import math
import multiprocessing
import os
import signal
import socket
import sys
import threading
from pathlib import Path

import torch.distributed as dist

from s2s.train import main
from s2s.training.step import Updater
from tests.helpers import TINY, Result, data_flags, words

LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [__name__, "s2s.run.driver", "s2s.training.distributed.group", "sacrebleu", "sentencepiece"]
)


def _poison(updater):
    updater.network.output.bias.grad[0] = math.nan


def _crash(updater):
    raise ZeroDivisionError("planted")


FAULTS = {
    "nan": _poison,
    "bug": _crash,
    "kill": lambda updater: os.kill(os.getpid(), signal.SIGKILL),
    "term": lambda updater: os.kill(os.getpid(), signal.SIGTERM),
    "hang": lambda updater: threading.Event().wait(),
}


def plant(fault, steps):
    """After the backward pass of those steps."""
    gradients = Updater._gradients

    def faulty(self, batches, divisor, seed):
        sums = gradients(self, batches, divisor, seed)
        if seed[-1] in steps:
            FAULTS[fault](self)
        return sums

    Updater._gradients = faulty


def _work(variables, arguments, folder, fault):
    os.environ.update(variables)
    os.chdir(folder)
    with open("stderr", "wb") as stream:
        os.dup2(stream.fileno(), 2)
    if fault:
        plant(*fault)
    sys.exit(main(arguments))


class Cluster:
    """Each worker has a working folder of its own, so a relative path is on no shared file system."""

    def __init__(self, root):
        self.root = root
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        # Like torchrun's, this store outlives the workers, and keeps what they leave in it.
        self.store = dist.TCPStore(
            "127.0.0.1", self.port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        self.model = self.folder(0) / "model"

    def folder(self, rank):
        (self.root / f"worker{rank}").mkdir(exist_ok=True)
        return self.root / f"worker{rank}"

    def train(self, data, *flags, size=2, fault=None, last_flags=""):
        """The last worker gets the `fault` and `last_flags`. All that end by themselves must agree on the status.

        Each is told that it has a machine to itself.
        """
        common = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.port)}
        common |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": LOOPBACK}
        common["LOCAL_WORLD_SIZE"] = "1"
        workers = []
        for rank in range(size):
            is_last = rank == size - 1
            arguments = words(data_flags(data), "-o model", TINY, *flags, last_flags if is_last else "")
            job = common | {"RANK": str(rank)}, arguments, self.folder(rank), fault if is_last else None
            workers.append(_FORKS.Process(target=_work, args=job))
        sound = workers[:-1] if fault and fault[0] in ("kill", "hang") else workers
        try:
            for worker in workers:
                worker.start()
            for worker in sound:
                worker.join(300)
            statuses = {worker.exitcode for worker in sound}
        finally:
            for worker in workers:
                worker.kill()
                worker.join()
        err = "".join((self.folder(rank) / "stderr").read_text() for rank in range(size))
        assert len(statuses) == 1, err
        assert not any((self.folder(rank) / "model").exists() for rank in range(1, size))
        return Result(statuses.pop(), "", err)


def children(pid):
    return sorted(
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    )


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


if __name__ == "__main__":  # for torchrun: the last worker dies in the first attempt
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
        plant("kill", {int(sys.argv[1])})
    sys.exit(main(sys.argv[2:]))
