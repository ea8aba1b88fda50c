"""The forward and backward pass over one batch."""

import torch
from torch import Tensor

from s2s.backends import uses_graphs
from s2s.backends.cuda.transfer import Parcel
from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.batches import Batch
from s2s.model.seq2seq import Seq2Seq


class Passes:
    def __init__(self, network: Seq2Seq, backend: Backend, config: TrainConfig) -> None:
        self.network, self.backend, self.config = network, backend, config
        self.graphed = None
        if uses_graphs(config.device, network.device, backend):
            from s2s.training.graphed import GraphedPasses

            self.graphed = GraphedPasses(network, backend, config)

    def __call__(self, batch: Batch, divisor: Tensor) -> Tensor:
        """Add the gradients of loss / divisor to the weights' own. Returns the sums of `Loss`.

        The batch is on the host, and the divisor on the device.
        """
        if self.graphed:
            return self.graphed(batch, divisor)
        if self.network.device.type != "cpu":
            parcel = Parcel(batch, self.network.device)
            batch = Batch(*parcel.unpack(parcel.send()))
        loss = self.network.loss(self.backend, batch, self.config.batch.label_smoothing, self.config.dropout)
        if loss.smoothed.requires_grad:
            (loss.smoothed / divisor).backward()
        return torch.stack([part.detach().double() for part in loss])
