"""Weights in 8 bits, as an ONNX file stores them."""

import torch
from torch import Tensor, nn

_MIN_QUANTIZED_SIZE = 1024  # elements; a smaller matrix would save next to nothing


def is_rounded(weight: Tensor) -> bool:
    return weight.dim() == 2 and weight.numel() >= _MIN_QUANTIZED_SIZE


def as_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantises a matrix, and returns its int8 values and a scale for each row."""
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
    return (weight / scales).round().to(torch.int8), scales


def round_to_int8(network: nn.Module) -> None:
    """Rounds the network's weights in place to the values that an int8 file holds."""
    for weight in filter(is_rounded, network.parameters()):
        numbers, scales = as_int8(weight)
        weight.copy_(numbers * scales)
