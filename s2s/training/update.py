"""Applies a step's gradients, and updates the weight average and the tally. It never waits for the device."""

from collections.abc import Mapping

import torch
from torch import Tensor

from s2s.backends.protocols import Loss
from s2s.training.optim.loss_scale import LossScale
from s2s.training.optim.optimizer import Optimizer
from s2s.training.optim.schedule import Schedule
from s2s.training.progress import Tally


class Update:
    """Updates all its tensors in place. `average` has an entry for each of the optimiser's weights, or is empty."""

    def __init__(self, optimizer: Optimizer, average: Mapping[str, Tensor], dtype: torch.dtype = torch.float32) -> None:
        device = optimizer.count.device
        self.optimizer = optimizer
        self.average = average
        self.loss_scale = LossScale(device) if dtype == torch.float16 else None
        self.tally = torch.zeros(len(Tally._fields), dtype=torch.float64, device=device)

    def state(self) -> list[Tensor]:
        """Returns every tensor that an update changes, besides the gradients."""
        optimizer = self.optimizer
        slots = [slot for slots in optimizer.slots.values() for slot in slots]
        scale = self.loss_scale.state().values() if self.loss_scale else ()
        return [*optimizer.weights.values(), *slots, optimizer.count, *self.average.values(), *scale, *self.tally]

    def next_rate(self, schedule: Schedule) -> Tensor | float:
        return schedule.rate(self.tally[Tally._fields.index("updates")] + 1)

    @torch.no_grad()
    def __call__(self, sums: Tensor, tokens: Tensor | int, rate: Tensor | float) -> None:
        """Applies the gradients. `sums` holds the step's `Loss` fields, and `tokens` counts its target tokens."""
        loss = Loss(*sums.unbind())
        tally = dict(zip(Tally._fields, self.tally.unbind(), strict=True))
        finite, failed, norm = self._apply(torch.as_tensor(rate, dtype=self.tally.dtype), loss.smoothed + loss.nll)
        if self.average:
            self._average(tally["updates"], finite)
        added = loss._asdict() | {"updates": 1, "tokens": tokens}
        applied = tally | {name: tally[name] + value for name, value in added.items()}
        applied |= {"streak": tally["streak"] * 0, "norm": norm.double()}
        dropped = tally | {name: tally[name] + failed for name in ("skipped", "streak")}
        torch.where(finite, torch.stack([*applied.values()]), torch.stack([*dropped.values()]), out=self.tally)

    def _apply(self, rate: Tensor, loss: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (applied, failed, gradient norm). An overflow of the loss scale does not count as a failure."""
        if self.loss_scale is None:
            finite, norm = self.optimizer.step(rate, loss)
            return finite, ~finite, norm
        excused = self.loss_scale.excuses(loss)
        finite, norm = self.optimizer.step(rate, loss, excused, self.loss_scale.value)
        self.loss_scale.adapt(finite, ~finite & excused)
        return finite, ~finite & ~excused, norm

    def _average(self, updates: Tensor, finite: Tensor) -> None:
        """Updates the moving average. It decays faster at first, so that the initial weights do not linger in it."""
        share = finite * (9 / (10 + updates)).clamp(min=1 - self.optimizer.config.weight_average_decay).float()
        for name, mean in self.average.items():
            mean.lerp_(self.optimizer.weights[name], share)
