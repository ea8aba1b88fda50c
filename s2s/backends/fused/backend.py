"""The fast primitives."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from s2s.backends.fused import cells, kernel_loops, loops
from s2s.backends.fused.layer import Layer
from s2s.backends.fused.loss import ChunkedLoss, ChunkLoss, CrossEntropy, PointerRows, cross_entropy
from s2s.backends.fused.matrices import Matrix, OneDnnMatrix, unless_onednn_refuses
from s2s.backends.pointer import Labels, Pointer
from s2s.backends.protocols import Attender, CellMap, CellWeights, Kernels, Loss, Map, Norm, Scorer, Shortlisted, State
from s2s.backends.reference import Backend
from s2s.config.cells import CellKind


class FusedBackend(Backend):
    """The backend of fast primitives. Without `kernels`, torch's own operators do the kernels' work."""

    name = "fused"

    def __init__(self, dtype: torch.dtype = torch.float32, kernels: Kernels | None = None) -> None:
        super().__init__(dtype)
        self.kernels = kernels
        self.matrices: dict[object, Matrix] | None = None  # a cache, which only a frozen backend has

    def __str__(self) -> str:
        return f"{self.name} ({self.kernels.name} kernels)" if self.kernels else self.name

    def frozen(self, approximate: bool = False) -> Backend:
        backend = copy.copy(self)
        backend.matrices = {}
        return backend

    def new_matrix(self, weight: Tensor) -> Matrix:
        if self.matrices is not None and self.dtype == torch.float32 and OneDnnMatrix.suits(weight):
            with unless_onednn_refuses():
                return OneDnnMatrix(weight)
        return Matrix(weight, self.dtype)

    def matrix(self, weight: Tensor) -> Matrix:
        if self.matrices is None:
            return self.new_matrix(weight)
        key = weight.data_ptr(), weight.shape, weight.stride()
        if key not in self.matrices:  # an entry keeps its weight alive, so the address cannot be reused
            self.matrices[key] = self.new_matrix(weight)
        return self.matrices[key]

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.loop_linear(weight, bias)(x.flatten(0, -2)).unflatten(0, x.shape[:-1])

    def linear_steps(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
        return self.linear(inputs, weight, bias).unbind()

    def loop_linear(self, weight: Tensor, bias: Tensor | None = None) -> Map:
        return loops.LinearLoop(self.matrix(weight), weight, bias).bind()

    def loop_weighted_sum(self, values: Tensor) -> Map:
        return loops.WeightedSumLoop(values).bind()

    def loop_mlp_scores(self, keys: Tensor, vector: Tensor, norm: Norm | None) -> Scorer:
        return loops.MlpScoresLoop(keys, vector, *(norm or (None, None))).bind()

    def loop_mlp_attention(
        self, keys: Tensor, values: Tensor, lengths: Tensor, vector: Tensor, norm: Norm | None
    ) -> Attender:
        if not self.kernels:
            return super().loop_mlp_attention(keys, values, lengths, vector, norm)
        return kernel_loops.MlpAttentionLoop(self.kernels, keys, values, lengths, vector, norm).bind()

    def kernels_for(self, kind: CellKind) -> Kernels | None:
        return self.kernels if self.kernels and kind.name in self.kernels.cell_kinds else None

    def loop_cell(self, cell: CellWeights) -> CellMap:
        kernels = self.kernels_for(cell.kind)
        if not kernels:
            return super().loop_cell(cell)
        step = kernel_loops.CellLoop(kernels, cell).bind()
        return lambda a, b, state, mask: step(a, b, state[-1], mask)

    def cell(self, cell: CellWeights, a: Tensor, b: Tensor, state: State, mask: Tensor | None = None) -> State:
        if cell.kind.name not in cells.KINDS:
            return super().cell(cell, a, b, state, mask)
        return cells.step(cell.kind, a, b, state, mask, cell.norms)

    def layer(
        self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        if cell.projection is not None:
            return super().layer(cell, inputs, state_mask, masks)
        kernels = self.kernels_for(cell.kind)
        if kernels or cell.kind.name in cells.UNGATED_KINDS:
            return Layer(cell.kind, kernels, self.matrix, state_mask, masks)(cell, inputs)
        plain = cell.kind.name == "lstm" and state_mask is None and masks is None
        if not (plain and inputs.is_cpu and self.dtype == torch.float32):
            return super().layer(cell, inputs, state_mask, masks)
        # torch hands a whole LSTM layer to oneDNN; for its other cells it only loops.
        zeros = inputs.new_zeros(1, inputs.shape[1], cell.recurrent_weight.shape[1])
        weights = [cell.input_weight, cell.recurrent_weight, cell.input_bias, cell.recurrent_bias]
        with unless_onednn_refuses():
            return torch.lstm(inputs, [zeros, zeros], weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)[0]
        return super().layer(cell, inputs)

    @property
    def _cross_entropy(self) -> CrossEntropy:
        return self.kernels.cross_entropy if self.kernels else cross_entropy

    def _chunked(self, hidden: Tensor, weight: Tensor, bias: Tensor, chunk_loss: ChunkLoss) -> Loss:
        training = torch.is_grad_enabled()
        return Loss(*ChunkedLoss.apply(hidden, weight, bias, training, self.matrix(weight), chunk_loss))

    def loss(self, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float) -> Loss:
        def chunk_loss(logits: Tensor, rows: slice, with_gradient: bool) -> Tensor:
            return self._cross_entropy(logits, labels[rows], smoothing, with_gradient)

        return self._chunked(hidden, weight, bias, chunk_loss)

    def pointer_loss(self, hidden: Tensor, weight: Tensor, bias: Tensor, pointer: Pointer, target: Labels) -> Loss:
        chunk_loss = PointerRows(self._cross_entropy, pointer, target, len(weight))
        sums = self._chunked(hidden, weight, bias, chunk_loss)
        return sums._replace(smoothed=sums.smoothed + chunk_loss.pointer_gradient())

    def loop_shortlists(self, weight: Tensor, bias: Tensor, lists: Tensor) -> Shortlisted:
        """Returns a function that computes the logits in one product, over the words that are on any list."""
        words, places = lists.clamp(min=0).unique(return_inverse=True)
        matrix, bias, absent = self.new_matrix(weight[words]), bias[words], lists < 0
        return lambda x, owners: matrix.times(x, bias).gather(1, places[owners]).masked_fill_(absent[owners], -math.inf)
