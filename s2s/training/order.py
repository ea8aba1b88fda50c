"""The order of the training data, as a function of a seed and a position that is easy to store."""

from dataclasses import dataclass, field

import numpy as np

from s2s.config.training import BatchConfig
from s2s.data.batches import group
from s2s.data.corpus import Corpus


@dataclass
class Position:
    """Each stage is [batch size, batch type, batches taken]. An epoch has several only if the size changed in it."""

    epoch: int = 0
    sentences: int = 0  # taken in this epoch
    stages: list[list] = field(default_factory=list)


class DataOrder:
    """Hands out each sentence once an epoch, and moves `position` on."""

    def __init__(self, corpus: Corpus, config: BatchConfig, seed: int, position: Position) -> None:
        self.corpus, self.config, self.seed, self.position = corpus, config, seed, position
        self.batches = self._plan()
        # Every epoch's batches have these shapes.
        usual = group(corpus, np.arange(len(corpus)), config.batch_size, config.batch_type)
        source, target = corpus.source.lengths, corpus.target.lengths
        self.epoch_updates = -(-len(usual) // config.update_interval)
        self.largest = max(usual, key=lambda batch: len(batch) * (source[batch].max() + target[batch].max())).copy()

    def _plan(self) -> list[np.ndarray]:
        stages, current = self.position.stages, [self.config.batch_size, self.config.batch_type]
        if not stages or stages[-1][:2] != current:
            stages.append([*current, 0])
        rng = np.random.default_rng([self.seed, self.position.epoch])
        left = [rng.permutation(len(self.corpus))]
        for size, unit, taken in stages:
            batches = group(self.corpus, np.concatenate(left), size, unit)
            left = [batches[k] for k in rng.permutation(len(batches))[taken:]]
        return left[::-1]

    @property
    def epochs(self) -> float:
        return self.position.epoch + self.position.sentences / len(self.corpus)

    def take(self) -> list[np.ndarray]:
        """The batches of one update, which never spans two epochs."""
        position = self.position
        taken = [self.batches.pop() for _ in range(min(self.config.update_interval, len(self.batches)))]
        position.stages[-1][2] += len(taken)
        position.sentences += sum(map(len, taken))
        if not self.batches:
            position.epoch, position.sentences, position.stages = position.epoch + 1, 0, []
            self.batches = self._plan()
        return taken
