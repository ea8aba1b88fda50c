"""Applies gradients, or skips the whole step if it is not finite. The host never waits to learn which."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from s2s.backends.foreach import divide_all
from s2s.config.training import OptimizerConfig
from s2s.training.optim.rules import adam_rate, get_rule

SHRINK_FACTOR = 0.95
CPU_RUN, GPU_RUN = 2**18, 2**24  # elements that a plain rule takes at once, so that its temporaries stay small


def is_decayed(name: str, weight: Tensor) -> bool:
    """Returns whether weight decay applies: as in Sockeye, to matrices and to the gains of --layer-normalization."""
    return name.endswith(".norm.gain") or (weight.dim() == 2 and name != "output.scale")


class Optimizer:
    def __init__(self, weights: Mapping[str, Tensor], config: OptimizerConfig, fused: bool) -> None:
        self.weights, self.config, self.settings = dict(weights), config, config.settings()
        self.named = self.weights  # the parameters that receive the gradients
        self.decayed = {name for name, weight in weights.items() if is_decayed(name, weight)}
        self.clipping = config.gradient_clipping_type if config.gradient_clipping_threshold > 0 else "none"
        self.rule = get_rule(config.optimizer, self.settings)
        # torch.optim would cost seconds of imports. If the operator ever goes, the plain rule takes over.
        self.fused = fused and config.optimizer in ("adam", "adamw") and hasattr(torch, "_fused_adam_")
        self.slots = {
            name: [weight.new_zeros(shape) for shape in [weight.shape] * self.rule.tensors + [()] * self.rule.scalars]
            for name, weight in weights.items()
        }
        self.count = torch.zeros((), dtype=torch.float64, device=next(iter(weights.values())).device)

    def state(self) -> dict[str, Tensor]:
        """Returns the state tensors themselves, not copies. All of them start at zero."""
        slots = {f"{k}.{name}": slot for name, slots in self.slots.items() for k, slot in enumerate(slots)}
        return slots | {"count": self.count}

    def clear_gradients(self) -> None:
        for weight in self.named.values():
            weight.grad = None

    def _take_gradients(self) -> dict[str, Tensor]:
        # The fused kernel silently misreads a gradient whose strides differ from its weight's.
        grads = {n: torch.zeros_like(w) if w.grad is None else w.grad.contiguous() for n, w in self.weights.items()}
        self.clear_gradients()
        return grads

    @torch.no_grad()
    def step(
        self, rate: Tensor, loss: Tensor, excused: Tensor | None = None, loss_scale: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Applies and clears the gradients. Returns whether they were applied, and their norm before clipping.

        If the step is skipped but `excused`, the weights are not shrunk. Gradients are divided by any `loss_scale`.
        """
        grads = self._take_gradients()
        if loss_scale is not None:
            divide_all(list(grads.values()), loss_scale)
        norm = torch.stack([grad.view(-1) @ grad.view(-1) for grad in grads.values()]).sum().sqrt()
        finite = (norm + loss).abs() < math.inf
        threshold = self.config.gradient_clipping_threshold
        if self.clipping == "abs":
            for grad in grads.values():
                grad.clamp_(-threshold, threshold)
        divisor = (norm / threshold).clamp(min=1) if self.clipping == "norm" else None
        if self.config.optimizer == "adamw" and self.config.weight_decay:
            kept = 1 - finite * rate * self.config.weight_decay
            for name in self.decayed:
                self.weights[name].mul_(kept)
        (self._fused_adam if self.fused else self._plain)(grads, rate, finite, divisor)
        self.count += finite
        if self.config.nonfinite_policy == "shrink":
            factor = torch.where(finite if excused is None else finite | excused, 1.0, SHRINK_FACTOR)
            for weight in self.weights.values():
                weight.mul_(factor)
        return finite, norm

    def decay_in_gradient(self, name: str) -> float:
        in_gradient = self.config.optimizer != "adamw" and name in self.decayed
        return self.config.weight_decay if in_gradient else 0.0

    def _plain(self, grads: dict[str, Tensor], rate: Tensor, finite: Tensor, divisor: Tensor | None) -> None:
        for name, weight in self.weights.items():
            grad, slots = grads.pop(name), self.slots[name]
            if divisor is not None:
                grad.div_(divisor)
            if decay := self.decay_in_gradient(name):
                grad.add_(weight, alpha=decay)
            arrays, scalars = slots[: self.rule.tensors], slots[self.rule.tensors :]
            before, size = [scalar.clone() for scalar in scalars], CPU_RUN if weight.is_cpu else GPU_RUN
            for part, gradient, *state in zip(*(x.view(-1).split(size) for x in (weight, grad, *arrays)), strict=True):
                change, updated = self.rule.step(gradient, state + before, rate, self.count + 1, self.settings)
                part.sub_(torch.where(finite, change, 0))
                for slot, old, new in zip(state + scalars, state + before, updated, strict=True):
                    slot.copy_(torch.where(finite, new, old))

    def _fused_adam(self, grads: dict[str, Tensor], rate: Tensor, finite: Tensor, divisor: Tensor | None) -> None:
        # With a huge step count the kernel's own bias correction is 1, and MXNet's goes into the rate instead.
        corrected = adam_rate(rate, self.count + 1, self.settings).float()
        huge_step = torch.full_like(corrected, 1e12)
        for decay in {self.decay_in_gradient(name) for name in grads}:
            names = [name for name in grads if self.decay_in_gradient(name) == decay]
            torch._fused_adam_(
                [self.weights[name] for name in names],
                [grads[name] for name in names],
                [self.slots[name][0] for name in names],
                [self.slots[name][1] for name in names],
                [],
                [huge_step] * len(names),
                lr=corrected,
                beta1=self.settings["beta1"],
                beta2=self.settings["beta2"],
                weight_decay=decay,
                eps=self.settings["epsilon"],
                amsgrad=False,
                maximize=False,
                grad_scale=None if divisor is None else divisor.float(),
                found_inf=(~finite).float(),
            )
