"""Each optimiser's update as a plain function, with MXNet's formulas and names for settings.

A rule takes the gradient, the running state, the rate and the update's number (from 1). It returns
what to subtract from the weight, and the new state, and changes nothing in place.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

Settings = Mapping[str, float]
Step = tuple[Tensor, list[Tensor]]


def adam_rate(rate: Tensor, t: Tensor, s: Settings) -> Tensor:
    """Returns the learning rate with Adam's bias correction. As in MXNet and unlike torch, epsilon is outside it."""
    return rate * (1 - s["beta2"] ** t).sqrt() / (1 - s["beta1"] ** t)


def _ema(old: Tensor, new: Tensor, decay: float) -> Tensor:
    return decay * old + (1 - decay) * new


def _adam(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    m, v = _ema(state[0], g, s["beta1"]), _ema(state[1], g * g, s["beta2"])
    return adam_rate(rate, t, s) * m / (v.sqrt() + s["epsilon"]), [m, v]


def _nadam(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    """Computes a Nadam update (Dozat, 2016). The third state is 1 minus the product of all momenta so far."""
    now, then = (s["beta1"] * (1 - 0.5 * 0.96 ** (u * s["schedule_decay"])) for u in (t, t + 1))
    m, v = _ema(state[0], g, s["beta1"]), _ema(state[1], g * g, s["beta2"])
    product = (1 - state[2]) * now
    ahead = (1 - now) * g / (1 - product) + then * m / (1 - product * then)
    return rate * ahead / ((v / (1 - s["beta2"] ** t)).sqrt() + s["epsilon"]), [m, v, 1 - product]


def _sgd(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    velocity = s["momentum"] * state[0] + rate * g
    return velocity, [velocity]


def _nag(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    velocity = s["momentum"] * state[0] + g
    return rate * (g + s["momentum"] * velocity), [velocity]


def _rmsprop(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    square = _ema(state[0], g * g, s["gamma1"])
    if not s["centered"]:
        return rate * g / (square + s["epsilon"]).sqrt(), [square]
    mean = _ema(state[1], g, s["gamma1"])  # Graves (2013)
    velocity = s["gamma2"] * state[2] + rate * g / ((square - mean * mean).relu() + s["epsilon"]).sqrt()
    return velocity, [square, mean, velocity]


def _adagrad(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    total = state[0] + g * g
    return rate * g / (total + s["eps"]).sqrt(), [total]


def _adadelta(g: Tensor, state: list[Tensor], rate: Tensor, t: Tensor, s: Settings) -> Step:
    square = _ema(state[0], g * g, s["rho"])
    change = g * torch.sqrt((state[1] + s["epsilon"]) / (square + s["epsilon"]))
    return change, [square, _ema(state[1], change * change, s["rho"])]


class Rule(NamedTuple):
    step: Callable[[Tensor, list[Tensor], Tensor, Tensor, Settings], Step]
    tensors: int  # the number of state tensors with the weight's shape
    scalars: int = 0


def get_rule(name: str, settings: Settings) -> Rule:
    return {
        "adam": Rule(_adam, 2),
        "adamw": Rule(_adam, 2),
        "nadam": Rule(_nadam, 2, scalars=1),
        "sgd": Rule(_sgd, 1),
        "nag": Rule(_nag, 1),
        "rmsprop": Rule(_rmsprop, 3 if settings.get("centered") else 1),
        "adagrad": Rule(_adagrad, 1),
        "adadelta": Rule(_adadelta, 2),
    }[name]
