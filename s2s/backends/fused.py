"""The fast primitives."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends import fused_cells, fused_loops, fused_loss
from s2s.backends.reference import Backend, CellWeights, Loss, Map, Norm, Scorer, State


class FusedBackend(Backend):
    name = "fused"

    def linear_steps(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
        return F.linear(inputs, weight, bias).unbind()

    def loop_linear(self, weight: Tensor, bias: Tensor | None = None) -> Map:
        return fused_loops.Linear(weight, bias).bind()

    def loop_weighted_sum(self, values: Tensor) -> Map:
        return fused_loops.WeightedSum(values).bind()

    def loop_mlp_scores(self, keys: Tensor, vector: Tensor, norm: Norm | None) -> Scorer:
        return fused_loops.MlpScores(keys, vector, *(norm or (None, None))).bind()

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
        return Loss(*fused_loss.ChunkedLoss.apply(hidden, weight, bias, labels, smoothing, torch.is_grad_enabled()))
