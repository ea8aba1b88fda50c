"""The fused backend on the C kernels."""

import functools

import torch
from torch import Tensor

from s2s.backends.cpu.kernels import BF16, FP32, INT8, CpuKernels, CpuMatrix, checked
from s2s.backends.cpu.library import Library, load_library
from s2s.backends.cpu.memory import Workspace
from s2s.backends.cpu.tape import Runtime
from s2s.backends.fused.backend import FusedBackend
from s2s.backends.fused.matrices import Matrix
from s2s.backends.protocols import CellMap, CellWeights, Shortlisted
from s2s.backends.reference import Backend

# In hidden units. Below these, bf16 gains less than its rounding costs or, with AMX, less than a recorded pass gains.
_SMALLEST_FOR_BF16, _SMALLEST_FOR_AMX = 64, 256


def is_fast_at_bf16(width: int) -> bool:
    """Returns whether bf16 is faster at this width. Intel's bf16 vector instruction, unlike AMD's, only equals fp32."""
    library = load_library()
    if library and library.has_amx:
        return width >= _SMALLEST_FOR_AMX
    return bool(library and library.kinds & BF16 and library.is_amd) and width >= _SMALLEST_FOR_BF16


@functools.lru_cache(maxsize=2)
def _zeros(shape: torch.Size) -> Tensor:
    """Returns cached zeros. All layers and steps share them, so they must never be written to."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


class CpuBackend(FusedBackend):
    LONGEST_TOP = 64  # the kernel sorts by insertion
    SMALLEST_INT8 = 2**15  # elements; below this, rounding the inputs costs more than it saves

    def __init__(self, dtype: torch.dtype, library: Library) -> None:
        super().__init__(dtype, CpuKernels(library))
        self.run, self.int8, self.workspace = library, False, Workspace()

    def __str__(self) -> str:
        return f"{self.name} (C kernels for {self.run.title}{', int8' * self.int8})"

    def frozen(self, approximate: bool = False) -> Backend:
        backend = super().frozen()
        assert isinstance(backend, CpuBackend)
        backend.int8 = self.int8 or (approximate and bool(self.run.kinds & INT8))
        return backend

    def release(self) -> None:
        self.workspace.idle.clear()

    def _uses_c_products(self) -> bool:
        """Returns whether the C kernels do the matrix products. For bf16, torch is faster where it can use AMX."""
        narrow = self.dtype == torch.bfloat16 and self.run.kinds & BF16 and not self.run.has_amx
        return self.dtype == torch.float32 or bool(narrow)

    def new_matrix(self, weight: Tensor) -> Matrix:
        if self.int8 and weight.numel() >= self.SMALLEST_INT8:
            return CpuMatrix(weight, self.run, INT8)
        if self._uses_c_products():
            return CpuMatrix(weight, self.run, FP32 if self.dtype == torch.float32 else BF16)
        return Matrix(weight, self.dtype)

    def runtime(self) -> Runtime | None:
        if not self._uses_c_products():
            return None
        kind = FP32 if self.dtype == torch.float32 else BF16
        return Runtime(self.run, self.workspace, kind, None if self.matrices is None else self.matrix)

    def loop_cell(self, cell: CellWeights) -> CellMap:
        step = super().loop_cell(cell)
        if not (self.kernels_for(cell.kind) and cell.kind.sums_products and torch.is_grad_enabled()):
            return step
        return lambda a, b, state, mask: step(a + b, _zeros(a.shape), state, mask)  # backward keeps one tensor less

    def log_softmax_(self, logits: Tensor) -> Tensor:
        logits = checked(logits)
        self.run("log_softmax", rows=len(logits), size=logits.shape[1], logits=logits)
        return logits

    def top(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        if not 0 < count <= min(self.LONGEST_TOP, rows.shape[1]):
            return super().top(rows, count)
        values = rows.new_empty(rows.shape[0], count)
        ids = torch.empty_like(values, dtype=torch.int64)
        self.run("top", rows=len(rows), size=rows.shape[1], count=count, x=checked(rows), values=values, ids=ids)
        return values, ids

    def loop_shortlists(self, weight: Tensor, bias: Tensor, lists: Tensor) -> Shortlisted:
        matrix = self.matrix(weight)
        if not isinstance(matrix, CpuMatrix):
            return super().loop_shortlists(weight, bias, lists)
        assert lists.max() < len(weight)
        return functools.partial(matrix.listed, checked(bias), lists.long().contiguous())

    def tanh(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return x.tanh()
        y = x.new_empty(x.shape)
        self.run("tanh_all", count=x.numel(), x=checked(x), y=y)
        return y
