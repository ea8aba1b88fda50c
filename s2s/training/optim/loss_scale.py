"""Dynamic loss scaling, which keeps small gradients from vanishing in fp16 (Micikevicius et al., 2018)."""

import torch
from torch import Tensor

# The scale is a power of two, so that scaling adds no rounding error. These are its exponents.
FIRST, LOWEST, HIGHEST = 16, 0, 24
PATIENCE = 2000  # updates without an overflow, after which the scale doubles


class LossScale:
    """The loss scale, kept on the device so that a step need not wait to learn whether the last one overflowed."""

    def __init__(self, device: torch.device) -> None:
        self.halvings = torch.zeros((), device=device)  # minus the doublings
        self.calm = torch.zeros((), device=device)  # updates since the last change

    def state(self) -> dict[str, Tensor]:
        """Returns the state tensors themselves, not copies. All of them start at zero."""
        return {"halvings": self.halvings, "calm": self.calm}

    @property
    def value(self) -> Tensor:
        return (FIRST - self.halvings).exp2().round()

    def excuses(self, loss: Tensor) -> Tensor:
        """Returns whether the scale could explain a non-finite gradient. If not, the model itself is at fault."""
        return loss.isfinite() & (FIRST - self.halvings > LOWEST)

    def adapt(self, applied: Tensor, overflowed: Tensor) -> None:
        self.calm += applied
        grows = self.calm >= PATIENCE
        self.halvings.add_(overflowed.float() - grows.float()).clamp_(min=FIRST - HIGHEST)
        self.calm.masked_fill_(grows | overflowed, 0)
