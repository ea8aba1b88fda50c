"""Chooses the device and the number of threads."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

import torch

from s2s.backends.cpu.backend import is_fast_at_bf16
from s2s.backends.cuda.usable import why_gpu_is_unusable
from s2s.backends.host import keep_freed_memory, watch_neighbours
from s2s.config.common import DeviceConfig
from s2s.config.options import require
from s2s.config.training import TrainDeviceConfig
from s2s.errors import InputError
from s2s.helpers.cores import usable_cores

logger = logging.getLogger("s2s.device")


def available_cores(sharers: int = 1) -> int:
    """Returns this process's share of the usable cores, up to OMP_NUM_THREADS."""
    cores = usable_cores() // sharers
    if sys.platform == "darwin":  # torch leaves out the efficiency cores, which would hold the others back
        cores = min(cores, torch.get_num_threads())
    with contextlib.suppress(KeyError, ValueError):
        cores = min(cores, int(os.environ["OMP_NUM_THREADS"]))
    return max(1, cores)


def take_gpu(index: int) -> torch.device:
    """Returns the GPU, after disabling torch 2.13's Triton kernel for `bmm`, which crashes without a C compiler."""
    if overrides := getattr(torch.backends, "python_native", None):
        overrides.disable_operations("bmm")
    return torch.device("cuda", index)


def _require_usable_gpu(index: int) -> torch.device:
    if fault := why_gpu_is_unusable(index):
        raise InputError(fault.problem, f"{fault.cure}, or give --use-cpu")
    return take_gpu(index)


def _first_gpu_works() -> bool:
    """Returns whether the first GPU works, and warns if it exists but does not work."""
    if not torch.cuda.device_count():
        return False
    if fault := why_gpu_is_unusable(0):
        logger.warning("Using the CPU, because %s", fault)
    return fault is None


def choose_device(config: DeviceConfig, prefers_cpu: bool = False) -> torch.device:
    """Returns the device to run on. With `prefers_cpu`, that is a GPU only if --device-ids names one."""
    wanted = config.device_ids[0]
    if config.use_cpu or (prefers_cpu and wanted < 0):
        return torch.device("cpu")
    if wanted < 0:
        return take_gpu(0) if _first_gpu_works() else torch.device("cpu")
    count = torch.cuda.device_count()
    require(
        wanted < count,
        f"--device-ids {wanted}: there is no such GPU ({count} found)",
        "give -1 to take what there is, or --use-cpu",
    )
    return _require_usable_gpu(wanted)


def choose_worker_device(config: TrainDeviceConfig, index: int, workers: int) -> torch.device:
    """Chooses the device of one of the `workers` that train on this machine."""
    if workers == 1 and len(config.gpus) <= 1:
        return choose_device(config)
    if config.use_cpu or not (config.gpus or _first_gpu_works()):
        return torch.device("cpu")
    gpus = config.gpus or range(workers)
    ids = " ".join(map(str, config.device_ids))
    require(
        len(gpus) == workers,
        f"--device-ids {ids} does not name one GPU for each of this machine's {workers} workers",
        "drop the flag",
    )
    count = torch.cuda.device_count()
    asked = f"--device-ids {ids}: there is no such GPU" if config.gpus else f"{workers} workers need a GPU each"
    require(max(gpus) < count, f"{asked} ({count} found)", "ask for fewer, or give --use-cpu")
    return _require_usable_gpu(gpus[index])


def choose_precision(config: DeviceConfig, device: torch.device, trained_size: int = 0) -> str:
    """Chooses the precision for training a model of hidden size `trained_size`, or for inference if that is 0.

    `auto` depends on the hardware's features, not on a benchmark, so a machine always makes the same choice.
    """
    if config.precision != "auto":
        return config.precision
    if not trained_size or config.backend == "reference":
        return "fp32"
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"
    return "bf16" if is_fast_at_bf16(trained_size) else "fp32"


def describe(device: torch.device, config: DeviceConfig) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    text = "CPU, 1 thread" if threads == 1 else f"CPU, {threads} threads"
    if config.use_cpu:
        return text
    return text if torch.cuda.device_count() else f"{text} (no GPU found)"


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def claim_process(config: DeviceConfig, sharers: int = 1) -> None:
    """Applies a command's process-wide settings. Library calls skip this, to leave the calling program's alone.

    Denormal floats are slow, and only threads that start after this call will flush them to zero.
    """
    keep_freed_memory()
    torch.set_flush_denormal(True)
    torch.set_num_threads(config.threads or available_cores(sharers))
    if torch.get_num_threads() > 1:
        watch_neighbours(torch.get_num_threads())
