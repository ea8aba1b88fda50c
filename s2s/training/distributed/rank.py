"""A process's rank among the workers of a run, as its launcher set it. This module does not import torch."""

import os
import shutil
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from s2s.config.options import require
from s2s.errors import WorkerError

_RENDEZVOUS, _LAUNCHER = "S2S_LAUNCHER_FOLDER", "S2S_LAUNCHER_PID"
_WATCH_INTERVAL = 0.2  # seconds


@dataclass(frozen=True)
class RankInfo:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the workers of this machine
    local_size: int = 1
    launcher: int | None = None  # its process id
    rendezvous: Path | None = None  # a private folder of s2s's own launcher, where its workers meet

    @classmethod
    def find(cls) -> "RankInfo":
        """Reads torchrun's environment variables. Schedulers set some of them in single-process jobs, too."""
        variables = os.environ
        if "RANK" not in variables or not {"MASTER_ADDR", _RENDEZVOUS} & variables.keys():
            return cls()
        texts = [variables.get(name, "0") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
        problem = "RANK, WORLD_SIZE and LOCAL_RANK in the environment name no worker"
        cure = "unset them, or use torchrun"
        require(all(text.isdecimal() for text in texts), problem, cure)
        rank, size, local_rank, local_size = map(int, texts)
        if size <= 1:
            return cls()
        require(rank < size, problem, cure)
        numbers = rank, size, local_rank, max(local_size, local_rank + 1)
        if _RENDEZVOUS in variables:
            return cls(*numbers, int(variables[_LAUNCHER]), Path(variables[_RENDEZVOUS]))
        return cls(*numbers, os.getppid() if "TORCHELASTIC_RUN_ID" in variables else None)

    def variables(self) -> dict[str, str]:
        """Returns the environment variables from which `find` rebuilds this rank, for s2s's own launcher."""
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", _LAUNCHER, _RENDEZVOUS
        values = self.rank, self.size, self.local_rank, self.local_size, self.launcher, self.rendezvous
        return dict(zip(names, map(str, values), strict=True))

    def follow_launcher(self) -> None:
        """Ends this process once its launcher is gone, since a launcher that got SIGKILL cannot tell its workers."""

        def watch() -> None:
            while os.getppid() == self.launcher:
                time.sleep(_WATCH_INTERVAL)
            if self.rendezvous:
                shutil.rmtree(self.rendezvous, ignore_errors=True)
            os._exit(WorkerError.exit_status)

        if self.launcher:
            threading.Thread(target=watch, name="s2s-launcher-watch", daemon=True).start()
