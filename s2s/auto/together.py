"""Trains an ensemble's members side by side, and puts them together."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from s2s.auto.member import MemberJob
from s2s.auto.plan import MemberPlan
from s2s.auto.side_by_side import run_all
from s2s.backends import CPU
from s2s.backends.device import choose_device
from s2s.config.commands import TrainConfig
from s2s.config.members import Member, MembersConfig
from s2s.model.description import Description, Model

logger = logging.getLogger("s2s.auto")

_BAR = "{desc} {percentage:3.0f}%|{bar}| [{remaining} left]"
_WITHIN_REACH = 0.995  # of the rows; a few long ones teach attention little


class Hardware(NamedTuple):
    device: torch.device
    workers: int

    @classmethod
    def of(cls, config: TrainConfig) -> "Hardware":
        """Small models leave a GPU idle, so they take one only if it is named."""
        if config.device.gpus:
            return cls(choose_device(config.device), 1)
        return cls(CPU, config.device.workers or torch.get_num_threads())


def design_of(plan: MemberPlan) -> str:
    name = "attention" if plan.config.model.family == "recurrent" else plan.config.model.family
    return f"{'backward' if plan.backward else 'forward'} {name}"


def architecture_of(plans: Sequence[MemberPlan], lengths: np.ndarray) -> MembersConfig:
    """With equal weights. `lengths` are those of the training sources."""
    members = tuple(Member(plan.config.model, plan.backward) for plan in plans)
    return MembersConfig(
        "ensemble", members[0].model.copy, members, int(np.quantile(lengths, _WITHIN_REACH, method="higher"))
    )


def train_members(jobs: Sequence[MemberJob], workers: int, title: str, with_bar: bool) -> None:
    shares = [0.0] * len(jobs)

    def listen(number: int, share: float) -> None:
        if share == 1 > shares[number]:
            logger.info("%s: member %d of %d is done (%s)", title, number + 1, len(jobs), design_of(jobs[number].plan))
        shares[number] = share
        bar.update(sum(shares) - bar.n)

    is_hidden = not (with_bar and sys.stderr.isatty())
    with tqdm(total=len(jobs), desc=title, bar_format=_BAR, leave=False, smoothing=0, disable=is_hidden) as bar:
        run_all(jobs, workers, listen)


def joined(description: Description, members: Sequence[Mapping[str, Tensor]]) -> Model:
    """On the CPU."""
    network = description.build()
    network.load_state_dict({f"members.{k}.{name}": x for k, own in enumerate(members) for name, x in own.items()})
    return Model(description, network.requires_grad_(False))


def with_weights(model: Model, weights: Sequence[float]) -> Model:
    config = model.description.model
    assert isinstance(config, MembersConfig)
    members = tuple(m._replace(weight=weight) for m, weight in zip(config.ensemble_members, weights, strict=True))
    description = replace(model.description, model=replace(config, ensemble_members=members))
    network = description.build()
    network.load_state_dict(model.network.state_dict(), assign=True)
    return Model(description, network.requires_grad_(False))
