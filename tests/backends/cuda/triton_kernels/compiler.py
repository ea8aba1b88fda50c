"""Compiles every kernel for a GPU that need not exist. Run it as a module, with CAPABILITY DTYPE SIZE.

The calls go through `TritonKernels` and Triton's own choice of a specialisation, and stop short of the launch.
It prints a JSON record of each. It is a program because a process that interprets cannot also compile.
"""

import functools
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from s2s.backends.cuda.triton_kernels import TritonKernels
from s2s.backends.protocols import pack_norms
from s2s.rnn import Cell
from tests.backends.cuda.triton_kernels.cases import KINDS


class AbsentGpu:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def spilled_bytes(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name], text=True
        )
    return int(re.search(r"STACK:(\d+)", usage)[1])


class Compiling(TritonKernels):
    @staticmethod
    @functools.cache
    def describe(kernel, compiled):
        ptx = compiled.asm["ptx"]
        record = {
            "kernel": f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}",
            "hash": compiled.hash,
            "target": re.search(r"\.target (sm_\d+)", ptx)[1],
            "binary": len(compiled.asm["cubin"]),
            "shared": compiled.metadata.shared,
            "vector loads": bool(re.search(r"ld\.global(\.\w+)*\.v[248]\.", ptx)),
            "spilled": spilled_bytes(compiled.asm["cubin"]),
            "atomic": bool(re.search(r"\b(atom|red)\.", ptx)),
        }
        return json.dumps(record)

    def launch(self, kernel, grid, *arguments, **constants):
        print(self.describe(kernel, kernel.warmup(*arguments, grid=grid, **constants)))


def call_each(kernels, dtype, size, rows, positions):
    for kind in KINDS:
        weights = Cell(kind, 1, size).weights()
        a, old = torch.empty(rows, len(weights.input_bias), dtype=dtype), torch.empty(rows, size)
        norms, lstm = pack_norms(weights.norms), kind.endswith("lstm")
        given = weights.kind, a, a, old, old if lstm else None, norms
        kernels.cell_forward(*given)
        kernels.cell_backward(*given, old, old if lstm else None, None if norms is None else norms.repeat(rows, 1))
    keys, lengths = torch.empty(rows, positions, size), torch.ones(rows + 1, dtype=torch.int64)[rows % 2 :][:rows]
    for packed in (torch.empty(1, size), torch.empty(3, size)):
        kernels.attention_forward(keys, keys, lengths, torch.empty(rows, positions, size, dtype=dtype), packed)
        given = keys, keys, lengths, torch.empty(rows, 1, size, dtype=dtype), packed
        totals = packed.repeat(rows, 1, 1)
        weights = torch.empty(rows, 1, positions)
        for dweights in (None, weights):
            kernels.attention_backward(*given, weights, torch.empty(rows, 1, size), keys, totals, dweights)
    for with_gradient in (False, True):
        kernels.cross_entropy(torch.empty(rows, 7 * size, dtype=dtype), lengths, 0.1 * (rows > 1), with_gradient)


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu(int(sys.argv[1])))
    for shape in [(3, 7), (1, 1), (16, 32)]:  # left to itself, Triton specialises on 1 and on multiples of 16
        call_each(Compiling(), getattr(torch, sys.argv[2]), int(sys.argv[3]), *shape)
