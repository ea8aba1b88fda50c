"""The fast primitives."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends import fused_cells, fused_loops, fused_loss, kernel_loops
from s2s.backends.kernels import Kernels
from s2s.backends.reference import Attender, Backend, CellMap, CellWeights, Loss, Map, Norm, Scorer, State


class FusedBackend(Backend):
    """Without `kernels`, torch's own operators do their work."""

    name = "fused"

    def __init__(self, dtype: torch.dtype = torch.float32, kernels: Kernels | None = None) -> None:
        super().__init__(dtype)
        self.kernels = kernels

    def __str__(self) -> str:
        return f"{self.name} ({self.kernels.name} kernels)" if self.kernels else self.name

    def frozen(self) -> Backend:
        return FrozenBackend(self.dtype, self.kernels)

    def linear_steps(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
        return self.linear(inputs, weight, bias).unbind()

    def loop_linear(self, weight: Tensor, bias: Tensor | None = None) -> Map:
        return fused_loops.Linear(weight, bias).bind()

    def loop_weighted_sum(self, values: Tensor) -> Map:
        return fused_loops.WeightedSum(values).bind()

    def loop_mlp_scores(self, keys: Tensor, vector: Tensor, norm: Norm | None) -> Scorer:
        return fused_loops.MlpScores(keys, vector, *(norm or (None, None))).bind()

    def loop_mlp_attention(
        self, keys: Tensor, values: Tensor, lengths: Tensor, vector: Tensor, norm: Norm | None
    ) -> Attender:
        if not self.kernels:
            return super().loop_mlp_attention(keys, values, lengths, vector, norm)
        return kernel_loops.MlpAttention(self.kernels, keys, values, lengths, vector, norm).bind()

    def loop_cell(self, cell: CellWeights) -> CellMap:
        if not self.kernels or cell.kind.startswith("rnn_"):
            return super().loop_cell(cell)
        step = kernel_loops.Cell(self.kernels, cell).bind()
        return lambda a, b, state, mask: step(a, b, state[-1], mask)

    def cell(self, cell: CellWeights, a: Tensor, b: Tensor, state: State, mask: Tensor | None = None) -> State:
        return fused_cells.step(cell.kind, a, b, state, mask, cell.norms)

    def layer(
        self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        plain = cell.kind == "lstm" and state_mask is None and masks is None
        if not (plain and inputs.is_cpu):
            return super().layer(cell, inputs, state_mask, masks)
        # torch hands a whole LSTM layer to oneDNN; for its other cells it only loops.
        zeros = inputs.new_zeros(1, inputs.shape[1], cell.recurrent_weight.shape[1])
        weights = [cell.input_weight, cell.recurrent_weight, cell.input_bias, cell.recurrent_bias]
        return torch.lstm(inputs, [zeros, zeros], weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)[0]

    def loss(self, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float) -> Loss:
        rows = self.kernels.cross_entropy if self.kernels else fused_loss.cross_entropy
        training = torch.is_grad_enabled()
        return Loss(*fused_loss.ChunkedLoss.apply(hidden, weight, bias, labels, smoothing, training, rows))


class FrozenBackend(FusedBackend):
    """Keeps each large weight in oneDNN's packed layout.

    An ordinary product packs its weight anew at every call, and with the few rows of a search step
    that takes longer than the multiplying. The operators are private; without them it multiplies as usual.
    """

    SMALLEST = 2**15  # elements; below this the call costs more than it saves

    def __init__(self, dtype: torch.dtype = torch.float32, kernels: Kernels | None = None) -> None:
        super().__init__(dtype, kernels)
        self.packed: dict[object, tuple[Tensor, Tensor]] = {}

    def loop_linear(self, weight: Tensor, bias: Tensor | None = None) -> Map:
        operators = torch.ops.mkldnn
        available = hasattr(operators, "_linear_pointwise") and hasattr(operators, "_reorder_linear_weight")
        if not (available and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= self.SMALLEST):
            return lambda x: F.linear(x, weight, bias)
        key = weight.data_ptr(), weight.shape, weight.stride()
        if key not in self.packed:  # holding the weight keeps its address from being used again
            self.packed[key] = weight, operators._reorder_linear_weight(weight.detach().contiguous(), 64)
        packed, multiply = self.packed[key][1], operators._linear_pointwise.default
        return lambda x: multiply(x, packed, bias, "none", [], "")

    def linear_steps(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
        if len(inputs) > 1:
            return super().linear_steps(inputs, weight, bias)
        return [self.loop_linear(weight, bias)(inputs[0])]
