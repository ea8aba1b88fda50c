"""The backends that a device could run, fastest first, and the choice of the first that passes its check."""

import importlib
import logging
import platform
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from s2s.backends import DTYPES, get_backend
from s2s.backends.comparison import fall_back, summarize
from s2s.backends.fused.backend import FusedBackend
from s2s.backends.reference import Backend

logger = logging.getLogger("s2s.backends")

TRITON, CUDNN, CPU_KERNELS, FUSED = "the Triton kernels", "cuDNN", "the CPU kernels", "torch's fused path"
LOOPS = "the GPU's whole loops"


class Candidate(NamedTuple):
    backend: Backend
    parts: tuple[str, ...]  # what it has that the reference lacks
    arrange: Callable[[nn.Module], None] = lambda network: None  # lays a network's weights out as it wants them


def _triton_has_a_wheel() -> bool:
    return sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")


def _for_gpu(dtype: torch.dtype, strict: bool, loops: bool) -> list[Candidate]:
    try:
        cuda = importlib.import_module("s2s.backends.cuda.backend")
    except Exception as error:
        fall_back(f"{TRITON} and {CUDNN}", summarize(error), FUSED, strict)
        return []
    only_cudnn = Candidate(cuda.CudaBackend(dtype, None), (CUDNN, FUSED), cuda.flatten_weights)
    try:
        kernels = cuda.triton_kernels()
    except Exception as error:
        if isinstance(error, ImportError) and not _triton_has_a_wheel():
            logger.warning("Triton is not available on this platform. Going on without its kernels, which is slower")
        else:
            cure = "; install triton" * isinstance(error, ImportError)
            fall_back(TRITON, summarize(error) + cure, "torch's operators", strict)
        return [only_cudnn]
    both = Candidate(cuda.CudaBackend(dtype, kernels), (TRITON, CUDNN, FUSED), cuda.flatten_weights)
    offered = [both, Candidate(cuda.CudaBackend(dtype, kernels, cudnn=False), (TRITON, FUSED)), only_cudnn]
    if not loops:
        return offered
    try:
        backend = importlib.import_module("s2s.backends.cuda.triton_loops.backend").LoopBackend(dtype, kernels)
    except Exception as error:
        fall_back(LOOPS, summarize(error), f"the backend {both.backend}", strict)
        return offered
    return [Candidate(backend, (LOOPS, *both.parts), both.arrange), *offered]


def candidates(name: str, device: torch.device, precision: str, loops: bool = False) -> list[Candidate]:
    """All but the reference. A GPU's whole `loops` pay only in training, and only under graphs."""
    plain = Candidate(FusedBackend(DTYPES[precision]), (FUSED,))
    if device.type == "cuda":
        return [*_for_gpu(DTYPES[precision], name == "fused", loops), plain]
    usual = get_backend(name, device, precision)
    return [plain] if str(usual) == str(plain.backend) else [Candidate(usual, (CPU_KERNELS, FUSED)), plain]


def first_sound(offered: Sequence[Candidate], fault: Callable[[Candidate], str | None], strict: bool) -> Candidate:
    """`fault` says what is wrong with a candidate. The parts that had to go before nothing was are to blame."""
    chosen, faults = Candidate(Backend(offered[0].backend.dtype), ()), []
    for candidate in offered:
        if (found := fault(candidate)) is None:
            chosen = candidate
            break
        faults.append(found)
    if faults:
        dropped = [part for part in offered[0].parts if part not in chosen.parts] if chosen.parts else [FUSED]
        reason = faults[0] if chosen.parts else faults[-1]
        fall_back(" and ".join(dropped), reason, f"the backend {chosen.backend}", strict)
    return chosen
