"""How long an ensemble will take, and a smaller plan if that is over --max-seconds."""

import heapq
from collections.abc import Sequence
from typing import Any

from s2s.auto.member import MemberJob
from s2s.auto.plan import Plan
from s2s.auto.side_by_side import one_thread

_CROWDING = 1.15  # how much slower a member runs beside others than alone
_SCORING = 0.45  # the time to score a row, over that to train on it
_SECONDS_TO_FINISH = 3.0  # besides that
_LEAST_SHARE = 0.7  # of its updates that a member keeps before another is dropped for its sake


class Timing:
    """`extra` is the share of further updates that come after weighing, and `scored` the rows that are then scored."""

    def __init__(self, jobs: Sequence[MemberJob], workers: int, extra: float, scored: int) -> None:
        self.workers, self.extra = workers, extra
        self.updates = [job.plan.updates for job in jobs]
        kinds = [(job.plan.config.model, job.plan.config.batch) for job in jobs]
        with one_thread():
            speeds = {kind: job.seconds_per_update() for kind, job in dict(zip(kinds, jobs, strict=True)).items()}
        self.speeds = [speeds[kind] * (_CROWDING if workers > 1 else 1) for kind in kinds]
        rows = [config.batch_size / (1 if config.batch_type == "sentence" else 10) for _, config in kinds]
        self.scoring = [_SCORING * scored * speed / size for speed, size in zip(self.speeds, rows, strict=True)]

    def _on_the_workers(self, seconds: Sequence[float]) -> float:
        ends = [0.0] * self.workers
        for own in seconds:
            heapq.heapreplace(ends, ends[0] + own)
        return max(ends)

    def _training(self, updates: Sequence[int]) -> float:
        return (1 + self.extra) * self._on_the_workers([n * own for n, own in zip(updates, self.speeds, strict=False)])

    def _finishing(self, members: int) -> float:
        return _SECONDS_TO_FINISH + self._on_the_workers(self.scoring[:members])

    def seconds(self) -> float:
        return self._training(self.updates) + self._finishing(len(self.updates))

    def fit(self, plan: Plan, budget: float) -> Plan:
        """It drops a round of members at a time, and then shortens the others."""
        count = len(self.updates)

        def share() -> float:
            return (budget - self._finishing(count)) / self._training(self.updates[:count])

        while share() < _LEAST_SHARE and count > self.workers:
            count = (count - 1) // self.workers * self.workers
        if share() < 1:
            self.updates = [max(1, round(share() * updates)) for updates in self.updates[:count]]
        self.updates = self.updates[:count]
        return plan.with_members([_shortened(*both) for both in zip(plan.members, self.updates, strict=False)])


def _shortened(member: dict[str, Any], updates: int) -> dict[str, Any]:
    if member.get("learning_rate_decay_length") in (None, updates):
        return member
    warmup = {name: min(member[name], updates // 10) for name in member.keys() & {"learning_rate_warmup"}}
    return member | warmup | {"learning_rate_decay_length": updates}
