"""How many cores this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}  # of cgroup v2, and of v1


def _quotas() -> Iterator[int]:
    """Yields the CPU quota, in cores, of this process's control group and of each group above it.

    joblib's `cpu_count` reads only the topmost group, which misses systemd's and Slurm's.
    """
    for line in _OWN_GROUPS.read_text("utf-8").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (_GROUPS / controller / level for level in (group, *group.parents)):
                with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
                    text = " ".join((folder / name).read_text("ascii") for name in _QUOTA_FILES[controller])
                    quota, period = map(int, text.split())
                    yield math.ceil(quota / period)


def usable_cores() -> int:
    """Counts the cores that the CPU affinity, the container's quota and Slurm allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with contextlib.suppress(OSError, ValueError):
        limits += _quotas()
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return min(limit for limit in limits if limit > 0)
