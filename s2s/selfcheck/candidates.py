"""Lists the backends that a device could run. Each one drops one optimisation of the one before it."""

import logging
import platform
import sys
from typing import NamedTuple

import torch

from s2s.backends import DTYPES, get_backend
from s2s.backends.comparison import fall_back, summarize
from s2s.backends.cuda import backend as cuda
from s2s.backends.fused.backend import FusedBackend
from s2s.backends.reference import Backend

logger = logging.getLogger("s2s.backends")


class Candidate(NamedTuple):
    part: str  # the optimisation that the next candidate drops, as messages name it
    backend: Backend


def _with_triton(dtype: torch.dtype, whole_loops: bool, strict: bool) -> list[Candidate]:
    try:
        kernels = cuda.triton_kernels()
        from s2s.backends.cuda.triton_loops.backend import LoopBackend
    except Exception as error:
        has_a_wheel = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
        if isinstance(error, ImportError) and not has_a_wheel:
            logger.warning("Triton is not available on this platform. Going on without its kernels, which is slower")
        else:
            cure = "; install triton" * isinstance(error, ImportError)
            fall_back("the Triton kernels", summarize(error) + cure, "torch's operators", strict)
        return []
    loops = [Candidate("the GPU's whole loops", LoopBackend(dtype, kernels))] if whole_loops else []
    return [*loops, Candidate("the Triton kernels", cuda.CudaBackend(dtype, kernels))]


def candidates(name: str, device: torch.device, precision: str, whole_loops: bool) -> list[Candidate]:
    """Returns the backends to try, fastest first. The reference backend is not among them."""
    dtype = DTYPES[precision]
    plain = Candidate("torch's fused path", FusedBackend(dtype))
    if device.type == "cuda":
        return [*_with_triton(dtype, whole_loops, name == "fused"), Candidate("cuDNN", cuda.CudaBackend(dtype)), plain]
    usual = get_backend(name, device, precision)
    return [plain] if type(usual) is FusedBackend else [Candidate("the CPU kernels", usual), plain]
