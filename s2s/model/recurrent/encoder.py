"""The encoders."""

import torch
from torch import Tensor, nn

from s2s.attention import Memory
from s2s.backends.reference import Backend
from s2s.config.recurrent import RecurrentConfig
from s2s.model.flipping import flipper
from s2s.model.layers import Linear, Rates, drop_embeddings, dropout
from s2s.rnn import Cell


def _memory(outputs: Tensor, lengths: Tensor, rates: Rates) -> Memory:
    """Builds the attention's `Memory` from an encoder's outputs (S, B, n), after dropout."""
    padding = torch.arange(len(outputs), device=outputs.device) >= lengths[:, None]
    states = dropout(outputs, rates.output).transpose(0, 1).masked_fill(padding[..., None], 0).contiguous()
    last = states.gather(1, (lengths - 1)[:, None, None].expand(-1, 1, states.shape[-1])).squeeze(1)
    return Memory(states, lengths, padding[:, None], last)


class ImageEncoder(nn.Module):
    """Sockeye's image encoder, which projects each vector separately. A global vector replaces the end marker."""

    def __init__(self, config: RecurrentConfig, input_size: int) -> None:
        super().__init__()
        size = config.image_encoder_num_hidden
        self.local = Linear(input_size, size, bias=False)
        self.pooled = Linear(size, size, bias=False) if config.image_encoder_global_vector else None

    def forward(self, backend: Backend, vectors: Tensor, lengths: Tensor, rates: Rates) -> Memory:
        """Encodes vectors (S, B, C), which are zero at the end marker and at padding."""
        x = self.local.through(backend, vectors).relu()
        if self.pooled:
            mean = x.sum(0) / (lengths - 1).clamp(min=1)[:, None]
            is_last = torch.arange(len(x), device=x.device)[:, None] == lengths - 1
            x = torch.where(is_last[..., None], self.pooled(mean).relu(), x)
        return _memory(x, lengths, rates)


class Encoder(nn.Module):
    """One bidirectional layer, then left-to-right layers. Padding comes last, so it never reaches a real position."""

    def __init__(self, config: RecurrentConfig, input_size: int) -> None:
        super().__init__()
        self.config = config
        kind, size, lhuc = config.rnn_cell_type, config.rnn_num_hidden, config.has_lhuc("encoder")
        projection = config.rnn_projection_size
        self.rightward = Cell(kind, input_size, size // 2, lhuc, projection // 2)
        self.leftward = Cell(kind, input_size, size // 2, lhuc, projection // 2)
        upper = (Cell(kind, config.layer_size, size, lhuc, projection) for _ in range(config.num_layers[0] - 1))
        self.layers = nn.ModuleList(upper)

    def forward(self, backend: Backend, embedded: Tensor, lengths: Tensor, rates: Rates) -> Memory:
        """Encodes embeddings (S, B, E). A reversed input stays reversed in the result."""
        x, flip = drop_embeddings(embedded, rates), flipper(len(embedded), lengths)
        ahead, behind = x, flip(x)
        if self.config.rnn_encoder_reverse_input:
            ahead, behind = behind, ahead
        directions = [cell.as_layer(x, rates) for cell in (self.rightward, self.leftward)]
        rightward, leftward = backend.side_by_side(directions, [ahead, behind])
        x = torch.cat([rightward, flip(leftward)], -1)
        cells = [cell for cell in self.layers if isinstance(cell, Cell)]
        upper = [cell.as_layer(x, rates, self.config.is_residual(index)) for index, cell in enumerate(cells, 1)]
        return _memory(backend.stacked(upper, x), lengths, rates)
