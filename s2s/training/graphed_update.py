"""The update as one CUDA graph, over flat buffers."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from s2s.backends.comparison import TOLERANCES, differences, fall_back, summarize
from s2s.backends.cuda.graphs import Graphs
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend
from s2s.config.support import Support
from s2s.config.training import OptimizerConfig
from s2s.errors.recovery import is_out_of_memory
from s2s.training.optim.flat import Flat, FlatOptimizer, flatten
from s2s.training.optim.schedule import Schedule
from s2s.training.update import Update

TRITON_UPDATE = Support(
    OptimizerConfig,
    any_value=(
        "optimizer_params",
        "weight_decay",
        "gradient_clipping_threshold",
        "weight_average_decay",
        "momentum",  # it belongs to other rules
    ),
    only={
        "optimizer": ["adam", "adamw"],
        "gradient_clipping_type": ["none", "norm", "abs"],
        "nonfinite_policy": ["skip", "stop"],
    },
)

MakeUpdate = Callable[[FlatOptimizer, Mapping[str, Tensor]], Update]


def _trial(make: MakeUpdate, config: OptimizerConfig, device: torch.device) -> list[Tensor]:
    """What a few updates change in little weights. Their gradients are small, not finite, and large."""
    generator = torch.Generator(device).manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=device)

    weights = {"matrix": noise(67, 32), "bias": noise(32)}
    average = {name: noise(*weight.shape) for name, weight in weights.items() if config.weight_average_decay}
    update = make(FlatOptimizer(weights, gradients := Flat(weights), config), flatten(average).buffers)
    before = [tensor.clone() for tensor in update.state()]
    for size in (1e-3, math.nan, 3.0):
        for buffer in gradients.buffers.values():
            buffer.copy_(size * noise(len(buffer)))
        update(noise(len(Loss._fields)).double(), noise().double(), update.tally.new_full((), 0.1))
    return [now - then for now, then in zip(update.state(), before, strict=True)]


def _checked_kernels(
    backend: Backend, config: OptimizerConfig, device: torch.device, strict: bool
) -> MakeUpdate | None:
    """Triton's update, if it applies and agrees with the plain one."""
    kernels = getattr(backend, "kernels", None)
    if not (kernels and kernels.name == "Triton" and backend.dtype != torch.float16 and TRITON_UPDATE.covers(config)):
        return None

    def make(optimizer: FlatOptimizer, average: Mapping[str, Tensor]) -> Update:
        from s2s.training.triton_update import TritonUpdate

        return TritonUpdate(optimizer, average, kernels)

    try:
        fault = _fault(make, config, device)
    except Exception as failure:
        if is_out_of_memory(failure):
            raise
        fault = f"it fails with {summarize(failure)}"
    if fault:
        fall_back("the Triton kernels for the update", fault, "torch's operators", strict)
    return None if fault else make


def _fault(make: MakeUpdate, config: OptimizerConfig, device: torch.device) -> str | None:
    pairs = zip(_trial(make, config, device), _trial(Update, config, device), strict=True)
    error = max(differences([found], [expected])[0] for found, expected in pairs)
    return f"it is off by {error:.1e}" if error > TOLERANCES[torch.float32] else None


def flat_update(
    weights: Mapping[str, Tensor],
    gradients: Flat,
    average: Mapping[str, Tensor],
    backend: Backend,
    config: OptimizerConfig,
    strict: bool,
) -> Update:
    """It moves the weights and their average into flat buffers."""
    optimizer, means = FlatOptimizer(weights, gradients, config), flatten(average).buffers
    make = _checked_kernels(backend, config, optimizer.count.device, strict)
    return make(optimizer, means) if make else Update(optimizer, means, backend.dtype)


class GraphedUpdate:
    """For a `flat_update`. The host only sends it a few numbers."""

    def __init__(self, update: Update, schedule: Schedule, strict: bool) -> None:
        assert isinstance(update.optimizer, FlatOptimizer)
        self.update = update
        self.optimizer = update.optimizer
        self.schedule = schedule
        self.sums = update.tally.new_zeros(len(Loss._fields))
        self.graphs = Graphs("the update", update.tally.device, torch.float32, strict, most=1)
        self.changed = [*update.state(), *self.optimizer.gradients.buffers.values()]

    def _work(self, numbers: Tensor) -> None:
        tokens, rate_scale = numbers
        self.update(self.sums, tokens, self.schedule.rate(self.update.next_number()) * rate_scale)

    def __call__(self, sums: Tensor, tokens: int, rate_scale: float) -> None:
        self.optimizer.collect_gradients()
        self.sums.copy_(sums)
        numbers = PinnedBatch([torch.tensor([tokens, rate_scale], dtype=torch.float64)], self.sums.device)
        try:
            self.graphs.run("update", self._work, numbers, self.changed)
            return
        except RuntimeError as error:
            if not (is_out_of_memory(error) and self.graphs.enabled):
                raise
        # Checking the graph takes copies of all that it changes. The attempt has been undone.
        self.graphs.enabled = False
        self.graphs.run("update", self._work, numbers, self.changed)
