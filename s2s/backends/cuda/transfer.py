"""Sends a batch to the device in one copy that the host does not wait for."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes; Triton compiles a kernel again for an address that is not a multiple of this


class PinnedBatch:
    """Tensors on the host, end to end in one buffer.

    For a GPU the buffer is pinned. Each batch takes a new one from torch's allocator, which hands it out
    again only after the copies from it have run. So the host may be any number of batches ahead.
    """

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self.device, self.layout = device, tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        self.sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]
        self.buffer = torch.empty(sum(self.sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")
        for part, tensor in zip(self.unpack(self.buffer), tensors, strict=True):
            part.copy_(tensor)

    def unpack(self, buffer: Tensor) -> list[Tensor]:
        """Returns the tensors as views of `buffer`, which is this batch's buffer or a copy of it."""
        parts = zip(buffer.split(self.sizes), self.layout, strict=True)
        return [part.view(dtype)[: shape.numel()].view(shape) for part, (shape, dtype) in parts]

    def send(self, into: Tensor | None = None) -> Tensor:
        """Returns a copy of the buffer on the device. The transfer runs after the work that is already queued."""
        if into is None:
            into = torch.empty(len(self.buffer), dtype=torch.uint8, device=self.device)
        return into.copy_(self.buffer, non_blocking=True)
