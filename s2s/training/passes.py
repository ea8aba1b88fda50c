"""The forward and backward pass over one batch."""

import torch
from torch import Tensor

from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.batches import Batch
from s2s.model.seq2seq import Seq2Seq


class Passes:
    def __init__(self, network: Seq2Seq, backend: Backend, config: TrainConfig) -> None:
        self.network, self.backend, self.config = network, backend, config

    def __call__(self, batch: Batch, divisor: Tensor) -> Tensor:
        """Add the gradients of loss / divisor to the weights' own. Returns the sums of `Loss`.

        The batch is on the host, and the divisor on the device.
        """
        batch = batch.to(self.network.device)
        loss = self.network.loss(self.backend, batch, self.config.batch.label_smoothing, self.config.dropout)
        if loss.smoothed.requires_grad:
            (loss.smoothed / divisor).backward()
        return torch.stack([part.detach().double() for part in loss])
