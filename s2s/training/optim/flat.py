"""An optimiser over flat buffers, so that its kernel launches do not grow with the number of parameters."""

from collections.abc import Mapping

import torch
from torch import Tensor

from s2s.backends.foreach import copy_all
from s2s.config.training import OptimizerConfig
from s2s.training.optim.optimizer import Optimizer, is_decayed

DECAYED, OTHERS = "decayed", "others"
_ALIGNMENT = 16  # elements


class Flat:
    """Views with the weights' shapes into two flat buffers: one for weights with weight decay, one for the others.

    There are no gaps. Tensors of an aligned size come first, so that their addresses are aligned too.
    """

    def __init__(self, weights: Mapping[str, Tensor], buffers: Mapping[str, Tensor] | None = None) -> None:
        """Makes views into `buffers`, or into new buffers of zeros if none are given."""
        groups: dict[str, list[str]] = {}
        for name in sorted(weights, key=lambda name: weights[name].numel() % _ALIGNMENT != 0):
            groups.setdefault(DECAYED if is_decayed(name, weights[name]) else OTHERS, []).append(name)
        self.buffers: dict[str, Tensor] = {}
        pieces: dict[str, Tensor] = {}
        for group, names in groups.items():
            sizes = [weights[name].numel() for name in names]
            self.buffers[group] = buffers[group] if buffers else weights[names[0]].new_zeros(sum(sizes))
            pieces.update(zip(names, self.buffers[group].split(sizes), strict=True))
        self.views = {name: pieces[name].view(weight.shape) for name, weight in weights.items()}


@torch.no_grad()
def flatten(weights: Mapping[str, Tensor]) -> Flat:
    """Moves the weights into flat buffers. They stay the same parameters, with the same values."""
    flat = Flat(weights)
    for name, weight in weights.items():
        weight.data = flat.views[name].copy_(weight)
    return flat


class FlatOptimizer(Optimizer):
    """An optimiser whose `weights` are the buffers. Call `collect_gradients` first: a step reads only `gradients`."""

    def __init__(self, weights: Mapping[str, Tensor], gradients: Flat, config: OptimizerConfig) -> None:
        super().__init__(flatten(weights).buffers, config, fused=True)
        self.decayed = self.weights.keys() & {DECAYED}
        self.named = dict(weights)
        self.gradients = gradients

    def state(self) -> dict[str, Tensor]:
        """Returns the state in the layout of a plain `Optimizer`, so that a run can resume with either."""
        state: dict[str, Tensor] = {}
        for k in range(self.rule.tensors):
            slots = Flat(self.named, {group: slots[k] for group, slots in self.slots.items()})
            state |= {f"{k}.{name}": slot for name, slot in slots.views.items()}
        for k in range(self.rule.tensors, self.rule.tensors + self.rule.scalars):
            for name, weight in self.named.items():
                state[f"{k}.{name}"] = self.slots[DECAYED if is_decayed(name, weight) else OTHERS][k]
        return state | {"count": self.count}

    def collect_gradients(self) -> None:
        """Moves the weights' gradients into `gradients`, unless they were written there."""
        targets, sources = [], []
        for name, weight in self.named.items():
            target = self.gradients.views[name]
            if weight.grad is None:
                target.zero_()
            elif weight.grad is not target:
                targets.append(target)
                sources.append(weight.grad)
        copy_all(targets, sources)
        self.clear_gradients()

    def _take_gradients(self) -> dict[str, Tensor]:
        return dict(self.gradients.buffers)
