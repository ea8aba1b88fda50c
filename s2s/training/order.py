"""The order of the training data, as a function of a seed and a position that is easy to store."""

from dataclasses import dataclass, field

import numpy as np

from s2s.config.training import BatchConfig
from s2s.data.corpus import Corpus
from s2s.data.grouping import Grouper, Runs
from s2s.data.mixing import Mixture


@dataclass
class Position:
    """Each stage is [batch size, batch type, batches taken]. An epoch has several only if the size changed in it."""

    epoch: int = 0
    sentences: int = 0  # taken in this epoch
    stages: list[list] = field(default_factory=list)


class DataOrder:
    """Hands out each sentence once an epoch, or as often as the `mixture` says, and moves `position` on."""

    def __init__(
        self, corpus: Corpus, config: BatchConfig, seed: int, position: Position, mixture: Mixture | None = None
    ) -> None:
        self.corpus, self.config, self.seed, self.position = corpus, config, seed, position
        self.mixture = mixture
        self.grouper = Grouper(corpus)
        self.epoch_updates, self.examples = self._survey()
        self.batches, self.waiting = self._plan()

    def _pairs(self, epoch: int) -> np.ndarray:
        rows = np.arange(len(self.corpus), dtype=np.int32 if len(self.corpus) < 2**31 else np.int64)
        if self.mixture:
            self.mixture.apply(rows, epoch)
        return rows

    def _survey(self) -> tuple[int, list[np.ndarray]]:
        """The updates of an epoch, and batches of all sizes. Only a mixture makes epochs differ in these."""
        usual = self.grouper.group(self._pairs(0), self.config.batch_size, self.config.batch_type)
        return -(-len(usual) // self.config.update_interval), self.grouper.by_size(usual)

    def _plan(self) -> tuple[Runs, np.ndarray]:
        """The batches of the epoch's last stage, and the numbers of those still to come."""
        stages, current = self.position.stages, [self.config.batch_size, self.config.batch_type]
        if not stages or stages[-1][:2] != current:
            stages.append([*current, 0])
        rng = np.random.default_rng([self.seed, self.position.epoch])
        left = self._pairs(self.position.epoch)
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
        """What `take` will give."""
        return [self.batches[number].astype(np.int64) for number in self.waiting[: self.config.update_interval]]

    def take(self) -> list[np.ndarray]:
        """The batches of one update, which never spans two epochs."""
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
