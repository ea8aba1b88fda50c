"""Runs in a process of its own: trains one wide `rnn_tanh` layer with s2s's cell and optimiser.

No command builds a layer without the rest of a translation model. The arguments are its sizes.
"""

import sys

import torch

from s2s.backends import get_backend
from s2s.backends.device import claim_process
from s2s.config.common import DeviceConfig
from s2s.config.training import OptimizerConfig
from s2s.rnn import Cell
from s2s.training.optim.optimizer import Optimizer

UPDATES = 3


def main() -> None:
    inputs, size, steps, batch = map(int, sys.argv[1:])
    claim_process(DeviceConfig())
    cell, backend = Cell("rnn_tanh", inputs, size), get_backend("fused")
    for weight in cell.parameters():
        torch.nn.init.normal_(weight, std=0.01)
    config = OptimizerConfig(optimizer="sgd", momentum=0.9)
    optimizer = Optimizer(dict(cell.named_parameters()), config, fused=True)
    for _ in range(UPDATES):
        loss = backend.layer(cell.weights(), torch.randn(steps, batch, inputs)).mean()
        loss.backward()
        optimizer.step(torch.tensor(0.01), loss.detach())


if __name__ == "__main__":
    main()
