"""Weights in 8 bits, as an ONNX file stores them."""

import torch
from torch import Tensor, nn

_FEWEST_TO_ROUND = 1024  # elements; a smaller matrix would save next to nothing


def is_rounded(weight: Tensor) -> bool:
    return weight.dim() == 2 and weight.numel() >= _FEWEST_TO_ROUND


def as_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each row."""
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
    return (weight / scales).round().to(torch.int8), scales


def round_to_int8(network: nn.Module) -> None:
    """Give the network the weights that an int8 file holds."""
    for weight in filter(is_rounded, network.parameters()):
        numbers, scales = as_int8(weight)
        weight.copy_(numbers * scales)
