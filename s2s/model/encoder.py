"""The encoder: one bidirectional layer, then left-to-right layers."""

import torch
from torch import Tensor, nn

from s2s.attention import Memory
from s2s.backends.protocols import Map
from s2s.backends.reference import Backend
from s2s.config.model import ModelConfig
from s2s.layers import Rates, drop_embeddings, dropout
from s2s.rnn import Cell


def flipper(steps: int, lengths: Tensor) -> Map:
    """Reverses the real positions of a tensor (S, B, n), leaving the padding last."""
    positions, rows = torch.arange(steps, device=lengths.device)[:, None], len(lengths)
    flipped = torch.where(positions < lengths, lengths - 1 - positions, positions)
    index = (flipped * rows + torch.arange(rows, device=lengths.device)).flatten()
    return lambda x: x.flatten(0, 1).index_select(0, index).view_as(x)


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig, input_size: int) -> None:
        super().__init__()
        self.config = config
        kind, size, lhuc = config.rnn_cell_type, config.rnn_num_hidden, config.has_lhuc("encoder")
        self.rightward = Cell(kind, input_size, size // 2, lhuc)
        self.leftward = Cell(kind, input_size, size // 2, lhuc)
        self.layers = nn.ModuleList(Cell(kind, size, size, lhuc) for _ in range(config.num_layers[0] - 1))

    def forward(self, backend: Backend, embedded: Tensor, lengths: Tensor, rates: Rates) -> Memory:
        """From embeddings (S, B, E). A reversed input stays reversed in the result."""
        x, flip = drop_embeddings(embedded, rates), flipper(len(embedded), lengths)
        ahead, behind = x, flip(x)
        if self.config.rnn_encoder_reverse_input:
            ahead, behind = behind, ahead
        x = torch.cat([self.rightward(backend, ahead, rates), flip(self.leftward(backend, behind, rates))], -1)
        for index, layer in enumerate(self.layers, 1):
            output = layer(backend, x, rates)
            x = x + output if self.config.is_residual(index) else output
        padding = torch.arange(len(x), device=x.device) >= lengths[:, None]
        states = dropout(x, rates.output).transpose(0, 1).masked_fill(padding[..., None], 0).contiguous()
        last = states.gather(1, (lengths - 1)[:, None, None].expand(-1, 1, states.shape[-1]))[:, 0]
        return Memory(states, lengths, padding[:, None], last)
