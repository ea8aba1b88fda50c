"""Holds everything besides tensors that a run needs in order to resume. The field names are stored."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from s2s.training.order import Position


class Tally(NamedTuple):
    """Running totals since the run began. They are kept on the device, and skipped steps add nothing to the losses."""

    updates: float = 0
    skipped: float = 0
    smoothed: float = 0  # the label-smoothed loss
    nll: float = 0
    correct: float = 0
    tokens: float = 0
    streak: float = 0  # steps skipped in a row
    norm: float = 0  # of the last applied gradient

    def since(self, earlier: "Tally") -> "Tally":
        return Tally(*(now - then for now, then in zip(self, earlier, strict=True)))

    def per_token(self, total: float) -> float:
        return total / self.tokens if self.tokens else math.inf

    @property
    def perplexity(self) -> float:
        entropy = self.per_token(self.nll)
        return math.exp(entropy) if entropy < 700 else math.inf  # also for NaN

    @property
    def accuracy(self) -> float:
        return self.correct / max(1, self.tokens)


@dataclass
class Progress:
    seed: int
    identity: dict[str, Any]  # what may not change on resume
    position: Position = field(default_factory=Position)
    steps: int = 0  # updates, skipped steps and overflows of the loss scale
    samples: int = 0
    seconds: float = 0.0
    tally: Tally = field(default_factory=Tally)
    tally_at_log: Tally = field(default_factory=Tally)
    tally_at_checkpoint: Tally = field(default_factory=Tally)  # at the last scheduled checkpoint
    recent_tokens: int = 0  # since the last checkpoint
    recent_seconds: float = 0.0
    rows: list[dict[str, Any]] = field(default_factory=list)  # the metrics of checkpoint 1, 2, ...
    checkpoint_step: int = -1
    scheduled_step: int = -1  # the step of the last scheduled checkpoint
    checkpoint_goal: int | None = None  # where --max-checkpoints ends
    best: int = 0  # the best scheduled checkpoint; 0 is the initial weights
    best_state: int = 0  # the state file that was saved with it
    published: int = 0  # the checkpoint in params.best
    not_improved: int = 0  # checkpoints since the best one
    plateau: int = 0  # checkpoints since the best one or the last cut of the learning rate
    rate_scale: float = 1.0
    returns: int = 0  # rollbacks after divergence
    state_number: int = 0
    precision: str = "fp32"
    backend: str = ""  # empty if unknown
    defaults: dict[str, Any] = field(default_factory=dict)  # as `TrainConfig.defaults` gives them

    @property
    def updates(self) -> int:
        return int(self.tally.updates)

    @property
    def checkpoint(self) -> int:
        return len(self.rows)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Progress":
        tallies: dict[str, Any] = {name: Tally(*values) for name, values in plain.items() if name.startswith("tally")}
        return dataclasses.replace(cls(**plain | tallies), position=Position(**plain["position"]))
