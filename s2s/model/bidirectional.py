"""A stack of bidirectional LSTM layers, which the transducer and the labeller both read their sources with."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from s2s.backends.protocols import Map
from s2s.backends.reference import Backend
from s2s.model.layers import Rates, dropout
from s2s.rnn import Cell


def with_tags(x: Tensor, tags: Tensor | None) -> Tensor:
    """Appends the tags' embedding (B, E), if any, to x (..., B, n), giving (..., B, n + E)."""
    return x if tags is None else torch.cat([x, tags.expand(*x.shape[:-1], -1)], -1)


def both_ways(backend: Backend, cells: Sequence[Cell], x: Tensor, flip: Map, rates: Rates) -> Tensor:
    """Runs one layer over (S, B, in), and returns the two directions' outputs side by side, after dropout."""
    rightward, leftward = backend.side_by_side([cell.as_layer(x, rates) for cell in cells], [x, flip(x)])
    return dropout(torch.cat([rightward, flip(leftward)], -1), rates.output)


class BidirectionalStack(nn.Module):
    def __init__(self, inputs: int, size: int, layers: int) -> None:
        super().__init__()
        widths = [inputs, *[2 * size] * (layers - 1)]
        self.rightward = nn.ModuleList(Cell("lstm", width, size) for width in widths)
        self.leftward = nn.ModuleList(Cell("lstm", width, size) for width in widths)

    def layers(self) -> list[list[Cell]]:
        """Returns each layer's pair of cells: left-to-right, then right-to-left."""
        pairs = zip(self.rightward, self.leftward, strict=True)
        return [[cell for cell in pair if isinstance(cell, Cell)] for pair in pairs]
