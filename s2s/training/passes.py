"""Runs the forward and backward pass of one batch: eagerly, as a recorded CPU program, or as a CUDA graph."""

import functools
import logging
from functools import partial

import torch
from torch import Tensor

from s2s.backends import uses_graphs
from s2s.backends.cpu.losses import RecordedLoss
from s2s.backends.cuda.graphs import Graphs
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.backends.foreach import add_all, copy_all
from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.batches import Batch
from s2s.errors.recovery import is_out_of_memory
from s2s.model.interface import Network
from s2s.model.padding import pad_batch
from s2s.model.recordings import Objective
from s2s.training.optim.flat import Flat

logger = logging.getLogger("s2s.training")

MAX_GRAPHS = 256
MAX_OUT_OF_MEMORY = 3  # each lack of memory drops all graphs, and capturing them over and over would gain nothing


def training_loss(network: Network, backend: Backend, batch: Batch, objective: Objective) -> tuple[Tensor, Tensor]:
    """Returns the loss to minimise, summed over the batch, and a detached tensor of all the fields of `Loss`."""
    loss = network.loss(backend, batch, objective)
    return loss.smoothed, torch.stack([part.detach().double() for part in loss])


class GraphedPasses:
    """Runs the passes from one CUDA graph for each shape of batch.

    All graphs write to the same buffers outside their pool, so they can run in any order. Gradients are views of them.

    A batch is padded even if it then runs eagerly. So its dropout masks do not depend on what was
    captured before it, and a resumed run draws the same ones.
    """

    def __init__(self, network: Network, backend: Backend, objective: Objective, strict: bool) -> None:
        self.network = network
        self.backend = backend
        self.objective = objective
        device = network.device
        self.graphs = Graphs("training", device, backend.dtype, strict, MAX_GRAPHS, random=True)
        self.weights = list(network.parameters())
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self.trained = list(trained.values())
        self.gradients = Flat(trained)
        self.divisor = self.weights[0].new_ones(())
        self.sums = torch.zeros(len(Loss._fields), dtype=torch.float64, device=device)
        self.addresses: list[int] = []
        self.out_of_memory_count = 0

    def __call__(self, batch: Batch, divisor: Tensor) -> Tensor:
        addresses = [weight.data_ptr() for weight in self.weights]
        if addresses != self.addresses:  # a graph would go on reading the old ones
            self.graphs.release()
            self.addresses = addresses
        self.divisor.copy_(divisor)
        batch = pad_batch(batch, self.network)
        pinned = PinnedBatch(batch.tensors(), self.network.device)
        buffers, gradients = list(self.gradients.buffers.values()), self.gradients.views.values()
        is_first = all(weight.grad is None for weight in self.trained)
        earlier = [] if is_first else [buffer.clone() for buffer in buffers]
        try:
            self.graphs.run("passes", partial(self._passes, batch), pinned, [self.sums, *gradients])
        except RuntimeError as error:
            self.out_of_memory_count += is_out_of_memory(error)
            if self.out_of_memory_count >= MAX_OUT_OF_MEMORY:
                self.give_up_graphs()
            raise
        if earlier:
            add_all(buffers, earlier)
        for weight, gradient in zip(self.trained, gradients, strict=True):
            weight.grad = gradient
        return self.sums.clone()

    def give_up_graphs(self) -> None:
        if self.graphs.enabled:
            logger.warning("Memory is too short for CUDA graphs. Going on without; lower --batch-size to use them")
        self.graphs.enabled = False
        self.graphs.release()

    def _passes(self, batch: Batch, *tensors: Tensor) -> None:
        """Computes the loss and the gradients into the shared buffers. `tensors` are the batch's, on the device."""
        backend = self.backend if self.graphs.enabled else self.backend.without_loops()
        loss, sums = training_loss(self.network, backend, batch.with_tensors(iter(tensors)), self.objective)
        if loss.requires_grad:
            gradients = torch.autograd.grad(loss / self.divisor, self.trained, materialize_grads=True)
            copy_all(list(self.gradients.views.values()), [gradient.contiguous() for gradient in gradients])
        self.sums.copy_(sums)


class Passes:
    def __init__(self, network: Network, backend: Backend, config: TrainConfig) -> None:
        self.network = network
        self.backend = backend
        batch = config.batch
        is_sampled = network.device.type == "cpu" and batch.samples_softmax(network.config, network.sizes.target)
        self.objective = Objective(batch.label_smoothing, config.dropout, batch.copy_generator_weight, is_sampled)
        self.graphed = None
        if network.suits_graphs and uses_graphs(config.device, network.device, backend):
            self.graphed = GraphedPasses(network, backend, self.objective, strict=config.device.backend == "fused")

    @functools.cached_property
    def recorded(self) -> RecordedLoss | None:
        """Returns the recorded CPU program for both passes, if any. Callers then use it instead of this object."""
        with torch.enable_grad():
            return self.network.recorded_loss(self.backend, self.objective)

    def __call__(self, batch: Batch, divisor: Tensor) -> Tensor:
        """Accumulates the gradients of loss / divisor, and returns the sums of `Loss`.

        The batch is on the host, and the divisor on the device.
        """
        if self.graphed:
            return self.graphed(batch, divisor)
        if self.network.device.type != "cpu":
            pinned = PinnedBatch(batch.tensors(), self.network.device)
            batch = batch.with_tensors(iter(pinned.unpack(pinned.send())))
        loss, sums = training_loss(self.network, self.backend, batch, self.objective)
        if loss.requires_grad:
            (loss / divisor).backward()
        return sums
