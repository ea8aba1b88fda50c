"""Remembers the self-checks that a GPU has passed, as empty files in the user's cache."""

import contextlib
import hashlib
import importlib.metadata
import sys
from pathlib import Path

import torch

from s2s.backends.host import cache_folder

_DRIVER = Path("/proc/driver/nvidia/version")
_SOURCE = Path(__file__).parents[1]


def _platform(device: torch.device) -> list[object]:
    """Returns the hardware, library versions and settings that a check's result depends on."""
    gpu = torch.cuda.get_device_properties(device)
    hardware = [gpu.name, str(gpu.uuid), _DRIVER.read_bytes()]
    libraries = [sys.version, torch.__version__, torch.version.cuda, torch.backends.cudnn.version()]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        libraries.append(importlib.metadata.version("triton"))
    return [*hardware, *libraries, torch.backends.cuda.matmul.fp32_precision]


def marker(device: torch.device, subject: object) -> Path | None:
    """Returns the file that exists if `subject` has passed here, or None on a CPU or an unidentifiable platform."""
    if device.type != "cuda":
        return None
    try:
        digest = hashlib.sha256(repr((_platform(device), subject)).encode())
        for path in sorted(_SOURCE.rglob("*.py")):
            digest.update(path.read_bytes())
        return cache_folder() / "checks" / digest.hexdigest()[:32]
    except (OSError, RuntimeError):  # no such driver file, or no home
        return None


def record(path: Path | None, passed: bool) -> None:
    if path is None:
        return
    with contextlib.suppress(OSError):  # a read-only home
        if passed:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        else:
            path.unlink(missing_ok=True)
