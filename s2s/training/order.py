"""Shuffles and batches the training data. The order depends only on a seed and a position that is easy to store."""

from dataclasses import dataclass, field

import numpy as np

from s2s.config.training import BatchConfig
from s2s.data.corpus import Corpus
from s2s.data.grouping import Grouper, Runs
from s2s.data.mixing import Mixture


@dataclass
class Position:
    epoch: int = 0
    sentences: int = 0  # taken in this epoch
    # Each stage is [batch size, batch type, batches taken]. An epoch has several only if its batch size was changed.
    stages: list[list] = field(default_factory=list)


class DataOrder:
    """Gives each pair once per epoch, or as often as `mixture` says, and advances `position` in place."""

    def __init__(
        self, corpus: Corpus, config: BatchConfig, seed: int, position: Position, mixture: Mixture | None = None
    ) -> None:
        self.corpus, self.config, self.seed, self.position = corpus, config, seed, position
        self.mixture = mixture
        self.grouper = Grouper(corpus)
        self.epoch_updates, self.examples = self._measure_epoch()
        self.batches, self.waiting = self._plan()

    def _epoch_rows(self, epoch: int) -> np.ndarray:
        rows = np.arange(len(self.corpus), dtype=np.int32 if len(self.corpus) < 2**31 else np.int64)
        if self.mixture:
            self.mixture.apply(rows, epoch)
        return rows

    def _measure_epoch(self) -> tuple[int, list[np.ndarray]]:
        """Returns the updates per epoch, and sample batches of all sizes. Only a mixture makes these vary by epoch."""
        usual = self.grouper.group(self._epoch_rows(0), self.config.batch_size, self.config.batch_type)
        return -(-len(usual) // self.config.update_interval), self.grouper.by_size(usual)

    def _plan(self) -> tuple[Runs, np.ndarray]:
        """Returns the batches of the epoch's current stage, and the indices of those that have not been taken."""
        stages, current = self.position.stages, [self.config.batch_size, self.config.batch_type]
        if not stages or stages[-1][:2] != current:
            stages.append([*current, 0])
        rng = np.random.default_rng([self.seed, self.position.epoch])
        left = self._epoch_rows(self.position.epoch)
        rng.shuffle(left)
        for number, (size, unit, taken) in enumerate(stages, 1):
            batches = self.grouper.group(left, size, unit)
            waiting = rng.permutation(len(batches))[taken:]
            if number < len(stages):
                left = batches.join(waiting)
                del batches  # so that two orders are never held at once
        return batches, waiting

    @property
    def epochs(self) -> float:
        return self.position.epoch + self.position.sentences / len(self.corpus)

    def upcoming(self) -> list[np.ndarray]:
        """Returns the batches that `take` will return next, without advancing."""
        return [self.batches[number].astype(np.int64) for number in self.waiting[: self.config.update_interval]]

    def take(self) -> list[np.ndarray]:
        """Returns the batches of the next update, and advances. An update never spans two epochs."""
        position = self.position
        taken = self.upcoming()
        self.waiting = self.waiting[len(taken) :]
        position.stages[-1][2] += len(taken)
        position.sentences += sum(map(len, taken))
        if not len(self.waiting):
            position.epoch, position.sentences, position.stages = position.epoch + 1, 0, []
            del self.batches
            self.batches, self.waiting = self._plan()
        return taken
