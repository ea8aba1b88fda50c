"""Holds a backend's primitives to the reference's.

Each case is called several times, since a buffer that is wrongly reused shows only then. It is called in each mode
that the backend serves: with gradients, without them as in validation, and frozen as in search.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from s2s.backends.comparison import TOLERANCES, differences, summarize
from s2s.backends.reference import Backend
from s2s.errors.recovery import is_out_of_memory

TRAINING, VALIDATION, FROZEN = MODES = "training", "validation", "inference"
_NOISE_MARGIN = 4  # times the error that the reference itself makes at a lower precision


class Shape(NamedTuple):
    sentences: int
    positions: int
    steps: int
    hidden: int
    words: int


class Draw:
    """A case's random inputs. They come from a generator of their own, and are the same for every backend.

    A call finds its values in the tensors of the call before, if they fit: so do weights after an update.
    """

    def __init__(self, device: torch.device, training: bool) -> None:
        self.device, self.training, self.generator = device, training, torch.Generator(device)
        self.hypotheses = 1 if training else 3
        self.leaves: list[Tensor] = []
        self.spare: list[Tensor] = []

    def begin(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self.leaves, self.spare = [], self.leaves[::-1]

    def seed_dropout(self) -> None:
        """A model draws its masks from the device's default generator, which the caller has to put back."""
        is_gpu = self.device.type == "cuda"
        default = torch.cuda.default_generators[self.device.index] if is_gpu else torch.default_generator
        default.manual_seed(self.generator.initial_seed())

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=self.generator, device=self.device)

    def mask(self, *shape: int) -> Tensor:
        return (self.noise(*shape) > -0.5) * 1.5

    def leaf(self, values: Tensor) -> Tensor:
        """An input whose gradient is compared."""
        old = self.spare.pop() if self.spare else None
        with torch.no_grad():
            leaf = old.copy_(values) if old is not None and old.shape == values.shape else values.clone()
        self.leaves.append(leaf.requires_grad_(self.training))
        return leaf

    def __call__(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> Tensor:
        return self.leaf(self.noise(*shape) * scale + mean)


class Case(NamedTuple):
    name: str
    call: Callable[[Backend, Draw, Shape], Sequence[Tensor]]
    weights: Sequence[Tensor] = ()  # its own, whose gradients are compared too
    modes: Sequence[str] = MODES
    compiles_variants: bool = False  # of kernels, which a given model may never run


class Outcome(NamedTuple):
    """A case's worst result."""

    excess: float  # the error over what is allowed
    error: float
    name: str
    where: str

    @property
    def failed(self) -> bool:
        return self.excess > 1

    def __str__(self) -> str:
        return f"{self.name} {self.where}"


def _gradients(outputs: Sequence[Tensor], leaves: Sequence[Tensor], draw: Draw) -> Sequence[Tensor]:
    pulls = [(output * draw.noise(*output.shape)).sum() for output in outputs]
    return torch.autograd.grad(torch.stack(pulls).sum(), leaves, materialize_grads=True)


def _results(
    case: Case, backend: Backend, mode: str, shapes: Sequence[Shape], device: torch.device
) -> list[list[Tensor]]:
    """By call: outputs and gradients, as the later calls have left them, and the inputs, which must not change."""
    draw, results = Draw(device, mode == TRAINING), []
    with torch.inference_mode(mode == FROZEN), torch.set_grad_enabled(mode == TRAINING):
        backend = backend.frozen() if mode == FROZEN else backend
        for seed, shape in enumerate(shapes):
            draw.begin(seed)
            if mode == FROZEN:  # these weights may not change
                draw.spare.clear()
            outputs = list(case.call(backend, draw, shape))
            if mode == TRAINING:
                outputs += _gradients(outputs, [*draw.leaves, *case.weights], draw)
            results.append([*(part.detach() for part in outputs), *(leaf.detach().clone() for leaf in draw.leaves)])
    return results


def compare(
    case: Case, backend: Backend, modes: Iterable[str], shapes: Sequence[Shape], device: torch.device
) -> Outcome:
    """Against the reference in fp32."""
    outcomes = []
    for mode in (mode for mode in modes if mode in case.modes):
        expected = _results(case, Backend(), mode, shapes, device)
        allowed = [[TOLERANCES[backend.dtype]] * len(call) for call in expected]
        try:
            if backend.dtype != torch.float32:
                rounded = _results(case, Backend(backend.dtype), mode, shapes, device)
                noise = map(differences, rounded, expected)
                allowed = [[TOLERANCES[backend.dtype] + _NOISE_MARGIN * error for error in call] for call in noise]
                del rounded
            errors = list(map(differences, _results(case, backend, mode, shapes, device), expected))
        except Exception as failure:
            if is_out_of_memory(failure):
                raise
            return Outcome(math.inf, math.inf, case.name, f"fails in {mode} with {summarize(failure)}")
        for number, call in enumerate(zip(errors, allowed, strict=True), 1):
            excess, error = max(
                (error / most if most < math.inf else 0, error) for error, most in zip(*call, strict=True)
            )
            outcomes.append(Outcome(excess, error, case.name, f"is off by {error:.1e} in {mode}, at call {number}"))
    return max(outcomes)
