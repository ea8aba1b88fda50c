"""The few primitives that the model is written in: a plain version of each, and a fast one.

Shapes, here and in the model: B sentences, S source positions, T target positions, K hypotheses per
sentence, N rows (B * K, or real tokens), E embedding, H hidden and A attention size, V vocabulary.
"""

import torch

from s2s.backends.cpu.backend import CpuBackend
from s2s.backends.cpu.library import load_library
from s2s.backends.fused.backend import FusedBackend
from s2s.backends.reference import Backend
from s2s.config.common import DeviceConfig

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def uses_graphs(config: DeviceConfig, device: torch.device, backend: Backend) -> bool:
    return device.type == "cuda" and backend.name != "reference" and not config.no_cuda_graphs


def get_backend(name: str, device: torch.device = CPU, precision: str = "fp32") -> Backend:
    if name == "reference":
        return Backend(DTYPES[precision])
    library = load_library() if device.type == "cpu" else None
    return CpuBackend(DTYPES[precision], library) if library else FusedBackend(DTYPES[precision])
