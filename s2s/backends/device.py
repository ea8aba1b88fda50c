"""Chooses the device and the number of threads."""

import contextlib
import logging
import math
import os
from pathlib import Path

import torch

from s2s.config.common import DeviceConfig
from s2s.errors import InputError

logger = logging.getLogger("s2s.device")


def available_cores() -> int:
    """The cores this process may use, by its affinity, its container's quota and OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    with contextlib.suppress(KeyError, ValueError):
        cores = min(cores, int(os.environ["OMP_NUM_THREADS"]))
    return max(1, cores)


def choose_device(config: DeviceConfig) -> torch.device:
    count = 0 if config.use_cpu else torch.cuda.device_count()
    wanted = -1 if config.use_cpu else config.device_ids[0]
    if wanted >= count:
        raise InputError(
            f"--device-ids {wanted}: there is no such GPU ({count} found); give -1 to take what there is, or --use-cpu"
        )
    if wanted < 0 and not (count and torch.cuda.is_available()):
        return torch.device("cpu")
    return torch.device("cuda", max(wanted, 0))


def choose_precision(config: DeviceConfig, device: torch.device, training: bool) -> str:
    """`auto` goes by what the hardware has, not by a timing, so one machine always gives one answer."""
    if config.precision != "auto":
        return config.precision
    if not training or config.backend == "reference":
        return "fp32"
    return "bf16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


def describe(device: torch.device, config: DeviceConfig) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' * (threads > 1)}" + ("" if config.use_cpu else " (no GPU found)")


def claim_process(config: DeviceConfig) -> None:
    """Process-wide settings, for commands; a library call leaves its host's alone.

    Denormals are slow, and only threads that start after this call will flush them.
    """
    torch.set_flush_denormal(True)
    torch.set_num_threads(config.threads or available_cores())
