"""The fused backend on the C kernels."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from s2s.backends.cpu import loops
from s2s.backends.cpu.arena import Arena
from s2s.backends.cpu.decoder import CpuDecoder
from s2s.backends.cpu.kernels import BF16, FP32, INT8, CpuKernels, CpuMatrix, checked
from s2s.backends.cpu.lattice import LatticeLoss
from s2s.backends.cpu.library import Library, cpu_description, load_library
from s2s.backends.cpu.tape import Runtime
from s2s.backends.fused.backend import FusedBackend
from s2s.backends.fused.matrices import Matrix
from s2s.backends.lattice import Lattice
from s2s.backends.protocols import CellMap, CellWeights, DecoderPlan, Shortlisted, WholeDecoder
from s2s.backends.reference import Backend
from s2s.config.cells import CellKind


def has_amx() -> bool:
    return "amx_bf16" in cpu_description().split()


def is_fast_at_bf16() -> bool:
    """Intel's bf16 vector instruction, unlike AMD's, does no more in a cycle than its fp32 ones."""
    library = load_library()
    return has_amx() or bool(library and library.kinds & BF16 and "AuthenticAMD" in cpu_description())


@functools.lru_cache(maxsize=2)
def _zeros(shape: torch.Size) -> Tensor:
    """Shared by all layers and steps, so never written to."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


class CpuBackend(FusedBackend):
    LONGEST_TOP = 64  # the kernel sorts by insertion
    SMALLEST_INT8 = 2**15  # elements; below this, rounding the inputs costs more than it saves

    def __init__(self, dtype: torch.dtype, library: Library) -> None:
        super().__init__(dtype, CpuKernels(library))
        self.run, self.int8, self.arena = library, False, Arena()

    def __str__(self) -> str:
        return f"{self.name} (C kernels for {'AVX-512' if self.run.width == 64 else 'AVX2'}{', int8' * self.int8})"

    def frozen(self, approximate: bool = False) -> Backend:
        backend = super().frozen()
        assert isinstance(backend, CpuBackend)
        backend.int8 = self.int8 or (approximate and bool(self.run.kinds & INT8))
        return backend

    def release(self) -> None:
        self.arena = Arena()

    def _has_products(self) -> bool:
        """For bf16, torch's product is faster where it can use AMX."""
        narrow = self.dtype == torch.bfloat16 and self.run.kinds & BF16 and not has_amx()
        return self.dtype == torch.float32 or bool(narrow)

    def new_matrix(self, weight: Tensor) -> Matrix:
        if self.int8 and weight.numel() >= self.SMALLEST_INT8:
            return CpuMatrix(weight, self.run, INT8)
        if self._has_products():
            return CpuMatrix(weight, self.run, FP32 if self.dtype == torch.float32 else BF16)
        return Matrix(weight, self.dtype)

    def _runtime(self, kind: CellKind) -> Runtime | None:
        usable = self._has_products() and self.kernels_for(kind)
        return Runtime(self.run, self.matrix, self.arena) if usable else None

    def layer(
        self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        if runtime := self._runtime(cell.kind):
            return loops.layer(runtime, cell, inputs, state_mask, masks)
        return super().layer(cell, inputs, state_mask, masks)

    def whole_decoder(self, plan: Callable[[], DecoderPlan | None]) -> WholeDecoder | None:
        return self.searching_decoder(plan)

    def searching_decoder(self, plan: Callable[[], DecoderPlan | None]) -> CpuDecoder | None:
        made = plan()
        runtime = self._runtime(made.cells[0].kind) if made else None
        return CpuDecoder(runtime, made) if made and runtime else None

    def loop_cell(self, cell: CellWeights) -> CellMap:
        step = super().loop_cell(cell)
        if not (self.kernels_for(cell.kind) and cell.kind.sums_products and torch.is_grad_enabled()):
            return step
        return lambda a, b, state, mask: step(a + b, _zeros(a.shape), state, mask)  # backward keeps one tensor less

    def lattice(
        self, source: Tensor, target: Tensor, weight: Tensor, bias: Tensor, lattice: Lattice
    ) -> tuple[Tensor, Tensor]:
        matrix = self.new_matrix(weight)  # the weight is put together for each call, so `matrix` would keep them all
        return LatticeLoss.apply(source, target, weight, bias, torch.is_grad_enabled(), matrix, self.run, lattice)

    def log_softmax_(self, logits: Tensor) -> Tensor:
        logits = checked(logits)
        self.run("log_softmax", logits, *logits.shape)
        return logits

    def top(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        if not 0 < count <= min(self.LONGEST_TOP, rows.shape[1]):
            return super().top(rows, count)
        values = rows.new_empty(rows.shape[0], count)
        ids = torch.empty_like(values, dtype=torch.int64)
        self.run("top", checked(rows), *rows.shape, count, values, ids)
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
        self.run("tanh_all", checked(x), y, x.numel())
        return y
