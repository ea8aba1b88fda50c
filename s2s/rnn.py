"""Recurrent layers: over a whole sequence for the encoder, and step by step for the decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from s2s.backends.protocols import CellWeights, EncoderLayer, LayerMasks, Norm, State
from s2s.backends.reference import Backend, scaled
from s2s.config.cells import CELLS
from s2s.model.layers import LayerNorm, Linear, Rates, dropout_mask, lhuc_scale, parameter


class Cell(nn.Module):
    """One layer's weights in one direction. The gates are ordered i, f, g, o or r, z, n, as in torch."""

    def __init__(self, kind: str, inputs: int, size: int, lhuc: bool = False, projection: int = 0) -> None:
        super().__init__()
        self.kind = CELLS[kind]
        self.size = size
        self.output_size = projection or size
        self.input = Linear(inputs, self.kind.gates * size)
        self.recurrent = Linear(self.output_size, self.kind.gates * size)
        self.projection = Linear(size, projection, bias=False) if projection else None
        names = [name for group in self.kind.norm_groups for name in group]
        self.norms = nn.ModuleDict({name: LayerNorm(self.kind.norm_size(name, size)) for name in names})
        self.lhuc = parameter(self.output_size) if lhuc else None

    def _norm(self, group: Sequence[str]) -> Norm:
        gains, offsets = zip(*(self.norms[name].parameters() for name in group), strict=True)
        return (gains[0], offsets[0]) if len(group) == 1 else (torch.stack(gains), torch.stack(offsets))

    def weights(self) -> CellWeights:
        assert self.input.bias is not None and self.recurrent.bias is not None
        norms = tuple(self._norm(group) for group in self.kind.norm_groups)
        products = self.input.weight, self.input.bias, self.recurrent.weight, self.recurrent.bias
        return CellWeights(self.kind, *products, norms, self.projection.weight if self.projection else None)

    def as_layer(self, inputs: Tensor, rates: Rates, residual: bool = False) -> EncoderLayer:
        """Returns a left-to-right layer with fresh dropout masks, for inputs of this shape (S, B, in)."""
        steps, rows, width = inputs.shape
        masks = LayerMasks(
            dropout_mask(inputs, rates.inputs, rows, width),
            dropout_mask(inputs, rates.states, rows, self.output_size),
            dropout_mask(inputs, rates.recurrent, steps, rows, self.size),
        )
        return EncoderLayer(self.weights(), masks, lhuc_scale(self.lhuc), residual)


class CellStep:
    """A cell prepared for one loop over time, with its per-sentence dropout masks.

    The first `known` input features do not depend on earlier steps, so `map_known` projects them before the loop.
    """

    def __init__(self, cell: Cell, backend: Backend, rows: int, rates: Rates, known: int = 0) -> None:
        self.backend = backend
        self.weights = weights = cell.weights()
        self.lhuc_scale = lhuc_scale(cell.lhuc)
        self.recurrent, self.cell = cell.recurrent.in_loop(backend), backend.loop_projected_cell(weights)
        self.state_mask = dropout_mask(weights.input_weight, rates.states, rows, cell.output_size)
        rest = weights.input_weight.shape[1] - known
        self.input_mask = dropout_mask(weights.input_weight, rates.inputs, rows, rest)
        self.known_mask = dropout_mask(weights.input_weight, rates.inputs, rows, known) if known else None
        if known:
            self.known_weight, rest_weight = weights.input_weight.split([known, rest], 1)
            self.input = backend.loop_linear(rest_weight)
        else:
            self.input = cell.input.in_loop(backend)

    def masks(self, candidates: Tensor | None) -> LayerMasks:
        inputs = [mask for mask in (self.known_mask, self.input_mask) if mask is not None]
        return LayerMasks(torch.cat(inputs, 1) if inputs else None, self.state_mask, candidates)

    def map_known(self, inputs: Tensor) -> Sequence[Tensor]:
        """Projects inputs (T, N, known) for all steps at once. Returns each step's `known` argument."""
        return self.backend.linear_steps(scaled(inputs, self.known_mask), self.known_weight, self.weights.input_bias)

    def __call__(
        self, x: Tensor, state: State, known: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Runs one step and returns the output and the new state. `mask` is dropout on the candidate state."""
        a = self.input(scaled(x, self.input_mask))
        if known is not None:
            a = a + known
        h = scaled(state[0], self.state_mask)
        state = self.cell(a, self.recurrent(h), (h, *state[1:]), mask)
        return scaled(state[0], self.lhuc_scale), state
